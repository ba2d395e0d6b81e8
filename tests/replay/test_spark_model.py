"""The virtual Spark cluster, and what the default policy does on it."""

import json
import re
from dataclasses import replace

import pytest

from slotwise.config.settings import Settings
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import HOUR
from slotwise.replay.logs import read_log
from slotwise.replay.logs.programs import Dynamic, Job, Program, Stage
from slotwise.replay.logs.spark_folder import spark_log
from slotwise.replay.simulator import simulate
from slotwise.replay.spark.advice import ideas
from slotwise.workloads.spark.reading import Allocation
from tests.replay.logs.samples import SPARK
from tests.replay.test_simulate_command import slotwise
from tests.support import shared

pytestmark = pytest.mark.usefixtures("quiet")
START, BOOT = 1_800_000_000, 45


def application(*jobs, start=0, name="etl", tail=0, **details):
    """Each job is the pause before it and its stages. One that is a number is an earlier stage, reused."""
    stages, recorded, now = [], [], START + start
    for pause, *steps in jobs:
        parents = ()
        for step in steps:
            if not isinstance(step, int):
                stages.append(Stage((step,), parents, writes_shuffle=step is not steps[-1]))
            parents = (step if isinstance(step, int) else len(stages) - 1,)
        recorded.append(Job(now + pause, now := now + pause + 1, len(stages) - 1))
    plain = Program(
        f"app-{start}", name, "", START + start, now + tail, Allocation.DYNAMIC, Resources(2 * CPU), 2
    )
    usual = {"dynamic": Dynamic(idle_timeout=10), "has_shuffle_service": True}
    return replace(plain, stages=tuple(stages), jobs=tuple(recorded), **usual | details)


def settings(**pool):
    plain = {"cpus": 2, "max_workers": 8, "boot_time": BOOT, "spark": {"master_ui": "http://127.0.0.1:1"}}
    return Settings.model_validate({"pools": {"spark": plain | pool}})


def replay(*applications, **pool):
    return simulate(spark_log(applications, [], None), settings(**pool))


def fixed(workers):
    return {"min_workers": workers, "max_workers": workers}


@pytest.mark.parametrize(("workers", "seconds"), [(1, 80), (2, 40), (3, 30), (8, 10)])
def test_a_job_is_slower_on_fewer_workers_and_the_driver_takes_its_own_time(workers, seconds):
    figures = replay(
        application((5, (16, 10)), (30, (16, 10)), allocation=Allocation.GREEDY), **fixed(workers)
    )
    assert (figures.applications, figures.job_seconds) == (1, 2 * seconds)
    assert figures.worker_seconds == workers * (5 + 30 + 2 * seconds + 20)


def test_jobs_that_ran_side_by_side_still_do_and_the_next_waits_for_both():
    app = application((0, (2, 10)), (0, (2, 50)), (0, (2, 10)), allocation=Allocation.GREEDY)
    times = (0, 10), (1, 51), (53, 63)
    jobs = tuple(Job(START + began, START + ended, stage) for stage, (began, ended) in enumerate(times))
    assert replay(replace(app, jobs=jobs), **fixed(2)).job_seconds == 51 + 10


def test_dynamic_allocation_doubles_its_way_up():
    assert replay(application((0, (14, 100))), **fixed(8)).job_seconds == 103


def test_shuffle_output_that_went_with_its_workers_is_computed_again():
    notebook = application((0, (8, 100), (2, 1)), (600, 0, (2, 1)))
    kept, lost = (
        replay(notebook, scaling={"idle_timeout": 0}, spark={"master_ui": "a:1", "keep_shuffle": keep})
        for keep in (True, False)
    )
    assert lost.job_seconds - kept.job_seconds == pytest.approx(BOOT + 100, abs=3)


def test_an_application_whose_tasks_outlast_its_workers_is_given_up():
    figures = replay(application((0, (2, 900))), lifetime=600)
    assert (figures.applications, figures.left_out) == (0, 1)


@pytest.mark.parametrize(("name", "executors"), [("xgboost", 2), ("executor-failures", 8)])
def test_a_real_log_takes_about_as_long_on_as_many_executors(name, executors):
    log = read_log(shared(f"traces/spark/{name}.jsonl.gz"))
    [app] = log.spark.applications
    figures = simulate(log, settings(cpus=app.executor.cpus, **fixed(executors)))
    assert figures.job_seconds == pytest.approx(app.job_seconds, rel=0.05, abs=3)


def test_a_state_folder_and_the_event_logs_of_one_day_agree(tmp_path):
    day = [application((5, (48, 20), (8, 5)), (400, (24, 30)), start=start) for start in (0, 300, 1500, 2900)]
    log = spark_log(day, [], None)
    simulate(log, settings(**fixed(8)), tmp_path / "state")
    from_logs, from_record = (simulate(each, settings()) for each in (log, read_log(tmp_path / "state")))
    assert from_record.worker_seconds == pytest.approx(from_logs.worker_seconds, rel=0.1)
    assert from_record.job_seconds == pytest.approx(from_logs.job_seconds, rel=0.1)


def test_a_notebook_keeps_workers_through_short_pauses_but_not_through_long_ones():
    short, long = (replay(application(*[(pause * n, (32, 6)) for n in range(4, 9)])) for pause in (6, 600))
    assert long.job_seconds - short.job_seconds > 3 * BOOT
    assert long.worker_seconds < 5 * 8 * 4 * BOOT


def test_a_job_on_a_timetable_finds_its_workers_up():
    runs = [application((2, (16, 10)), start=run * 300 + run % 2 * 9, name=f"load-{run}") for run in range(6)]
    figures = replay(*runs)
    assert [app.job_seconds > BOOT for app in figures.by_application] == [True] * 3 + [False] * 3
    assert figures.worker_seconds < 6 * 8 * (BOOT + 70)


def test_no_worker_is_started_for_a_job_that_ends_before_it_could_come():
    notebook = application(*[(5, (16, 1))] * 2, (0, (2, 1)), dynamic=Dynamic(), tail=2 * BOOT)
    figures = replay(notebook, min_workers=3)
    assert figures.worker_seconds == pytest.approx(3 * figures.makespan)


def test_a_higher_wait_price_buys_speed_with_workers():
    day = [application(*[(pause, (32, 8))] * 4, start=10 * pause) for pause in (20, 70, 150, 400)]
    rows = [replay(*day, scaling={"wait_price": price}) for price in (0.03, 0.3, 3, 30)]
    assert [row.worker_seconds for row in rows] == sorted({row.worker_seconds for row in rows})
    assert [row.job_seconds for row in rows] == sorted({row.job_seconds for row in rows}, reverse=True)


def test_packing_executors_and_dynamic_allocation_are_priced():
    idler = application(
        (0, (8, 5)), start=200, tail=HOUR, allocation=Allocation.CAPPED, max_millicpus=8 * CPU
    )
    log = spark_log([application((0, (64, 60)), name="wide"), idler], [], None)
    pool = settings(cpus=8, scaling={"idle_timeout": 300})
    before = simulate(log, pool)
    packed, dynamic = (simulate(changed, pool) for _, changed in ideas(log, pool, before))
    assert max(packed.worker_seconds, dynamic.worker_seconds) < before.worker_seconds / 2


def test_the_commands_speak_of_applications_and_the_plot_leaves_out_what_did_less(tmp_path):
    (logs := tmp_path / "history").mkdir()
    for number, memory in enumerate(("4g", "4g", "4g", "30g")):
        text = SPARK.replace("app-1", f"app-{number}").replace("1700000", f"170000{number}")
        (logs / f"app-{number}").write_text(text.replace("4g", memory))
    for name, memory in (("large", 32), ("small", 8)):
        (tmp_path / f"{name}.toml").write_text(
            f'[pools.a]\ncpus = 2\nmemory = "{memory}GB"\nmax_workers = 4\n'
        )
    done = slotwise(
        "simulate", logs, "-c", "large.toml", "-c", "small.toml", "--plot", "p.html", cwd=tmp_path
    )
    assert re.search(r"applications +- +4 +3\n", done.stdout)
    assert ("Slowed most" in done.stdout, "memory quality" in done.stdout) == (True, False)
    plot = (tmp_path / "p.html").read_text()
    assert (plot.count("<circle"), "small.toml left out 1" in plot) == (1, True)

    figures = json.loads(
        slotwise("simulate", logs, "-c", "small.toml", "--json", "--state", "s", cwd=tmp_path).stdout
    )
    assert (figures["applications"], figures["recorded"]["job_seconds"]) == (3, 60)
    assert 'id="left-out"' in slotwise("report", "-", "--state", "s", cwd=tmp_path).stdout
    found = json.loads(
        slotwise("tune", logs, "-c", "large.toml", "--trials", 2, "--json", cwd=tmp_path).stdout
    )
    assert [found[half]["before"]["applications"] for half in ("earlier", "later")] == [2, 2]
