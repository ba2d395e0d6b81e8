from tests.standins.spark_master import SparkMaster


def test_a_busy_spark_worker_gets_its_replacement_before_it_expires(site):
    with SparkMaster() as master:
        site.configure(main={"lifetime": "5m", "provider": "slurm", "spark": {"master_ui": master.ui}})
        site["main"].hangs = True  # No agent comes up: its workers are the master's.
        app = master.add_application(max_cores=1, executor_cores=1)
        site.run(15)
        (first,) = site["main"].live()
        master.run_executor(app, master.add_worker(first.id))
        site.run(250)
        assert site["main"].live() == [first]

        site.until(lambda: len(site["main"].live()) == 2, within=30)
        second = site["main"].live()[1]
        master.add_worker(second.id)
        site.run(10)
        assert site["main"].live() == [first, second]
