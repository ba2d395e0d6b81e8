import json
import math
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from slotwise.controller.controller import Controller
from slotwise.model.events import Event
from slotwise.model.units import DAY, HOUR
from slotwise.records.page.shares import read_shares
from slotwise.records.page.usage import read_bills
from slotwise.replay.logs import read_log
from slotwise.replay.periods import Periods
from slotwise.replay.simulator import simulate
from slotwise.replay.state import replay_store
from slotwise.store.database import DATABASE_FILE, Store
from tests.replay.live_spark import BOOT, EPOCH, Script, run_live, spark_settings
from tests.replay.replays import job, replay, settings_of
from tests.replay.test_simulate_command import slotwise

POLICIES = {
    "default": {},
    "spyt": {"scaling": "spyt"},
    "fixed": {"min_workers": 4},
    "reclaiming": {"spark": {"reclaim_after": 30}},
}
SCRIPTS = {
    "notebook": lambda: [Script("notebook", 20, [(5, 150), (150, 150)], shuffles=True)],
    "tracking": lambda: [
        Script("notebook", 20, [(5, 150), (150, 150)], shuffles=True, idle_timeout=math.inf)
    ],
    "bursts": lambda: [Script("batch", start, [(5, 30)], width=2) for start in (20, 25, 100, 105, 180, 185)],
    "competing": lambda: [Script("first", 20, [(5, 200)]), Script("second", 30, [(5, 100)])],
}
POOL = '[pools.spark]\ncpus = 2\nmax_workers = 4\nboot_time = 14\nspark.master_ui = "http://127.0.0.1:1"\n'


pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def state(tmp_path):
    return tmp_path / ".slotwise"


@pytest.fixture
def dry_run(state):
    """Four workers stood for ten minutes, and two applications used some for a minute each."""
    scripts = [
        Script("<b>nightly", 60, [(5, 240)], shuffles=True),
        Script("ad hoc", 400, [(5, 60)], user="analyst", width=1),
    ]
    run_live(state, scripts, spark_settings(), until=600, observed_workers=4)
    return state


def forget_applications(state):
    with closing(sqlite3.connect(state / DATABASE_FILE)) as db:
        db.executescript("DELETE FROM applications; DELETE FROM executors; DELETE FROM job_stretches")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_replay_under_its_own_settings_costs_what_the_run_did(state, script, policy):
    settings = spark_settings(**POLICIES[policy])
    paid = run_live(state, SCRIPTS[script](), settings, until=400)
    log = read_log(state)
    figures = simulate(log, settings)
    assert log.spark.recorded(spark_settings()).worker_seconds == pytest.approx(paid, rel=0.01)
    assert figures.worker_seconds == pytest.approx(paid, rel=0.1)
    assert (figures.applications, figures.left_out) == (len(SCRIPTS[script]()), 0)


def test_shuffle_output_keeps_workers_in_a_replay(state):
    run_live(state, SCRIPTS["notebook"](), spark_settings(), until=400)
    never, auto, always = (
        simulate(read_log(state), spark_settings(spark={"keep_shuffle": keep})).worker_seconds
        for keep in (False, "auto", True)
    )
    assert never + 40 < auto < always - 200


def test_a_reclaimed_executor_comes_back_for_the_next_job(state):
    run_live(state, SCRIPTS["tracking"](), spark_settings(), until=400)
    kept, reclaimed = (
        simulate(read_log(state), spark_settings(spark={"keep_shuffle": False, "reclaim_after": after}))
        for after in (None, 30)
    )
    assert reclaimed.worker_seconds < kept.worker_seconds - 300
    assert reclaimed.job_seconds >= kept.job_seconds + BOOT


@pytest.mark.parametrize("crashes", [False, True])
def test_an_outage_is_paid_on_neither_side(state, crashes):
    fixed = spark_settings(min_workers=4)
    for since in (0, HOUR):
        scripts, until = [Script("batch", since + 30, [(5, 100)])], since + 200
        run_live(state, scripts, fixed, since=since, until=until, observed_workers=4, crashes=crashes)
    log = read_log(state)
    recorded = log.spark.recorded(spark_settings()).worker_seconds
    assert simulate(log, fixed).worker_seconds == pytest.approx(recorded, rel=0.02)
    assert 4 * 200 < recorded < 4 * 400 if crashes else recorded == 4 * 400


def test_a_controller_that_crashed_watched_until_its_last_sign_of_life(state):
    scripts = [Script("batch", 30, [(5, 100)])]
    run_live(state, scripts, spark_settings(), until=300, observed_workers=4, crashes=True)
    with replay_store(state) as store:
        store.emit(Event.CONTROLLER_CRASHED, 0, EPOCH + HOUR, str(EPOCH + 290))
        store.commit()
    run_live(state, [], spark_settings(), since=HOUR, until=HOUR + 50, observed_workers=4)
    use = read_log(state).spark
    assert use.watched == ((EPOCH, EPOCH + 290), (EPOCH + HOUR, EPOCH + HOUR + 50))
    assert use.recorded(spark_settings()).worker_seconds == 4 * (290 + 50)


def test_what_an_earlier_release_watched_is_not_taken_for_idle_time(state):
    run_live(state, [Script("old", 30, [(5, 400)])], spark_settings(), until=200, observed_workers=4)
    forget_applications(state)
    run_live(
        state, [Script("new", 330, [(5, 100)])], spark_settings(), since=300, until=400, observed_workers=4
    )
    assert read_log(state).spark.watched == ((EPOCH + 300, EPOCH + 400),)


def test_too_small_a_cluster_pays_for_its_late_work(dry_run):
    log = read_log(dry_run)
    cut_short = replace(log, spark=log.spark.between(EPOCH, EPOCH + 130))
    figures = simulate(cut_short, spark_settings(min_workers=1, max_workers=1))
    assert figures.worker_seconds == pytest.approx(65 + 4 * 60, abs=3)


def test_executors_that_fit_no_pool_are_left_out_and_told(dry_run):
    assert simulate(read_log(dry_run), spark_settings(cpus=1)).left_out_reasons == {
        "its executors (2 CPUs, 1 GB) fit no pool": 2
    }
    never = spark_settings(schedules=[{"cron": "0 0 * * *", "max_workers": 0}])
    assert simulate(read_log(dry_run), never).left_out_reasons == {"no worker ever came for it": 2}


def test_tasks_and_applications_each_keep_to_their_own_pools(dry_run):
    log = read_log(dry_run)
    both = replace(log, jobs=(*log.jobs, job(200, 100)))
    task_pool = {"tasks": {"boot_time": 10, "price": 2, "scaling": {"idle_timeout": 0}}}
    alone, together = simulate(both, spark_settings()), simulate(both, spark_settings(others=task_pool))
    assert alone.left_out_reasons == {"no pool runs tasks": 1}
    assert (together.tasks, together.left_out) == (alone.tasks + 1, 0)
    assert together.cost - alone.cost == pytest.approx(2 * 110 / HOUR, rel=0.06)


def test_the_recorded_use_of_a_folder_with_tasks_counts_them_too(state):
    replay([job(0, 100)], state, price=2)
    paid = run_live(state, SCRIPTS["competing"](), spark_settings(), until=200)
    log = read_log(state)
    both, spark = (use.recorded(spark_settings()) for use in (log.spark, log.spark.without_task_pools()))
    assert spark.worker_seconds == pytest.approx(paid, rel=0.01)
    assert both.cost - spark.cost == pytest.approx(2 * 160 / HOUR, rel=0.01)
    assert both.total_wait - spark.total_wait == pytest.approx(60)
    task_pool = {"main": {"cpus": 4, "price": 2, "scaling": {"idle_timeout": 0}}}
    assert simulate(log, spark_settings(others=task_pool)).cost == pytest.approx(both.cost, rel=0.1)


def test_with_no_spark_pool_any_pool_runs_the_applications(dry_run):
    assert simulate(read_log(dry_run), settings_of()).applications == 2


def test_a_price_that_was_added_after_the_dry_run_is_no_saving(dry_run):
    log, priced = read_log(dry_run), spark_settings(min_workers=4, price=0.4)
    assert simulate(log, priced).cost == pytest.approx(log.spark.recorded(priced).cost)


def test_a_quiet_week_takes_few_readings(dry_run, monkeypatch):
    log, readings, observe = read_log(dry_run), [], Controller._situation
    monkeypatch.setattr(Controller, "_situation", lambda *given: readings.append(1) or observe(*given))
    week = replace(log, spark=replace(log.spark, watched=((EPOCH, EPOCH + 7 * DAY),)))
    assert simulate(week, spark_settings(min_workers=1)).worker_seconds > 7 * DAY
    assert len(readings) < 300


def test_periods_count_what_overlaps_once():
    periods = Periods([(10, 20), (0, 5), (15, 30), (16, 17)])
    assert [periods.within(*span) for span in ((-5, 99), (3, 12), (6, 9), (25, 20))] == [25, 4, 0, 0]


def test_simulate_sets_the_recorded_use_beside_each_configuration(dry_run, tmp_path):
    (tmp_path / "slotwise.toml").write_text(POOL)
    (tmp_path / "plain.toml").write_text("[pools.a]\ncpus = 2\n")
    done = slotwise("simulate", dry_run, "-c", "slotwise.toml", "-c", "plain.toml", cwd=tmp_path)
    assert done.stdout.split()[:3] == ["recorded", "slotwise.toml", "plain.toml"]
    assert re.search(r"worker time +0\.667 h", done.stdout)
    assert "Event logs give closer figures" in done.stderr
    figures = json.loads(slotwise("simulate", dry_run, "--json", cwd=tmp_path).stdout)
    assert figures["recorded"]["worker_seconds"] == 2400 > figures["worker_seconds"]


def test_a_folder_of_the_last_release_says_that_shuffle_is_ignored(dry_run, tmp_path):
    forget_applications(dry_run)
    (tmp_path / "slotwise.toml").write_text(POOL)
    done = slotwise("simulate", dry_run, "--json", cwd=tmp_path)
    assert "recorded" not in json.loads(done.stdout)
    assert "shuffle is ignored" in done.stderr


def test_tune_replays_the_applications_of_each_half(dry_run, tmp_path):
    (tmp_path / "slotwise.toml").write_text(POOL)
    found = json.loads(slotwise("tune", dry_run, "--trials", 2, "--json", cwd=tmp_path).stdout)
    assert found["earlier"]["before"]["makespan"] + found["later"]["before"]["makespan"] >= 600
    assert (found["earlier"]["before"]["applications"], found["later"]["before"]["applications"]) == (1, 1)


def test_the_report_of_a_dry_run_shows_each_saving(dry_run, tmp_path):
    (tmp_path / "fixed.toml").write_text(POOL.replace("max_workers = 4", "max_workers = 6\nmin_workers = 6"))
    (tmp_path / "small.toml").write_text(POOL.replace("cpus = 2", "cpus = 1"))
    page = slotwise("report", "-", "-c", "fixed.toml", "-c", "small.toml", cwd=tmp_path).stdout
    assert re.search(r"0\.333 dearer</b>\s+\(50%\)", page)
    assert page.count("does not compare") == 1
    assert "&lt;b&gt;nightly" in page
    assert "<b>nightly" not in page


def test_a_report_with_no_configuration_to_replay_says_so(dry_run, tmp_path):
    done = slotwise("report", "-", cwd=tmp_path)
    assert "Name a configuration with -c" in done.stderr
    assert 'id="saving"' not in done.stdout
    assert "Cost by user" in done.stdout


def test_the_cost_is_split_by_application_and_by_user(dry_run):
    with closing(Store.read_only(dry_run)) as store:
        shares = read_shares(store, read_bills(store, EPOCH + 600))
    assert [share[:2] for share in shares.by_application.listed] == [("<b>nightly", 240), ("ad hoc", 60)]
    assert [share[:2] for share in shares.by_user.listed] == [("etl", 240), ("analyst", 60)]
    assert shares.unheld.cost == pytest.approx(2100 / HOUR)
    assert shares.total.cost == pytest.approx(2400 / HOUR)
