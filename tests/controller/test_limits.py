"""Money, schedules, bounds and lifetimes."""

from datetime import datetime

from slotwise.model.jobs import Ending

CAP = "`controller.max_cost_per_hour`"


def bill(site):
    return sum(pool.price * len(site[pool.name].live()) for pool in site.status().pools)


def test_the_cost_cap_counts_booting_workers_of_all_pools_and_a_held_task_names_it(site):
    site.configure({"max_cost_per_hour": 7}, small={"price": 1}, large={"cpus": 4, "price": 5})
    site.submit(2, cpus=4)
    site.submit(6, pools=["small"])
    site.run(10)
    assert bill(site) == 7
    assert CAP in site.why(2)
    while site.status().tasks["succeeded"] < 8:
        site.run(1)
        assert bill(site) <= 7
        assert site.clock.monotonic() < 300


def test_a_draining_worker_counts_against_the_cap(site):
    cap, second = {"max_cost_per_hour": 1}, {"cpus": 2}
    site.configure(cap, first={}, second=second)
    site.submit(seconds=200)
    site.until(lambda: site.cloud.runs)
    site.configure(cap, first={"max_workers": 0}, second=second)
    site.submit(cpus=2)
    site.run(100)
    assert not site["second"].machines
    assert CAP in site.why(2)
    site.succeed(2, within=160)


def test_a_lowered_cap_kills_no_running_work_and_is_met_as_workers_idle(site):
    pool = {"scaling": {"idle_timeout": "1h"}}
    site.configure(main=pool)
    site.submit(4, seconds=100)
    site.until(lambda: len(site.cloud.runs) == 4)
    site.configure({"max_cost_per_hour": 1}, main=pool)
    site.succeed(4)
    site.run(10)
    assert (bill(site), site.cut_short()) == (1, [])


def test_a_lowered_cap_is_met_even_while_tasks_keep_the_workers_busy(site):
    site.configure(main={})
    site.submit(100)
    site.until(lambda: len(site.cloud.runs) == 4)
    site.configure({"max_cost_per_hour": 2}, main={})
    site.run(40)
    assert (bill(site), site.cut_short()) == (2, [])


def test_a_lowered_bound_drains_busy_workers(site):
    site.configure(main={})
    site.submit(12, seconds=100)
    site.until(lambda: len(site.cloud.runs) == 4)
    site.configure(main={"max_workers": 1})
    site.run(50)
    assert len(site["main"].live()) == 4
    site.run(60)
    assert len(site["main"].live()) == 1
    site.succeed(12)
    assert len({run.machine for run in site.cloud.runs[4:]}) == 1
    assert not site.cut_short()


def test_a_schedule_drains_the_pool_at_night_and_warms_it_in_the_morning(site):
    def move_to(text):
        site.clock.jump(datetime.fromisoformat(text).timestamp() - site.clock.time())

    night = {"cron": "0 22 * * *", "timezone": "Europe/Berlin", "max_workers": 0}
    day = {"cron": "0 9 * * *", "timezone": "Europe/Berlin", "min_workers": 3}
    move_to("2027-03-27T21:59+01:00")
    site.configure(main={"schedules": [night, day]})
    site.submit(seconds=200)
    site.run(90)
    site.submit()
    assert len(site["main"].live()) == 1
    site.run(200)
    assert (site["main"].live(), site.status().tasks["succeeded"]) == ([], 1)

    move_to("2027-03-28T08:59+02:00")  # The clocks went forward in the night.
    site.run(55)
    assert not site["main"].live()
    site.run(10)
    assert len(site["main"].live()) == 3
    site.succeed(2, within=60)


def test_no_task_outlives_its_worker(site):
    site.configure(main={"lifetime": "10m", "max_workers": 2})
    site.submit(6, seconds=200, time="4m")
    site.submit(6, seconds=170, name="untimed")
    site.succeed(12)
    assert not site.cut_short()
    assert len(site["main"].machines) > 2


def test_a_worker_is_replaced_before_it_expires(site):
    site.configure(main={"lifetime": "10m", "min_workers": 1})
    site.run(30)
    for _ in range(1500):
        site.run(1)
        assert any(machine.session for machine in site["main"].live())
    assert len(site["main"].machines) == 3


def test_expiry_under_a_task_is_no_failure_of_the_task_or_the_pool(site):
    site.configure(main={"lifetime": "10m", "min_workers": 1})
    site.run(250)
    site.submit(seconds=450)
    site.succeed(1, within=1000)
    assert site.cut_short() == [1]
    assert site.cloud.runs[0].machine.ending is Ending.EXPIRED
    assert "not coming up" not in site.pool("main").reason
