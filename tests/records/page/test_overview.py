from dataclasses import replace

import pytest

from slotwise.model.status import ApplicationNote
from slotwise.model.units import DAY, GB, HOUR, MB
from slotwise.records.page import Dashboard, View, overview
from slotwise.records.page.html import shortened
from slotwise.records.trace.reader import workers
from slotwise.store.controllers import REPLAYS, record_alive, record_start
from tests.records.page.records import START, Records, text_of


def dashboard(records, now=1000, window="day"):
    return Dashboard().page(records.store, replace(records.status(), running=True), START + now, View(window))


both_pages = pytest.mark.parametrize("page_of", [dashboard, Records.report], ids=["dashboard", "report"])


@both_pages
def test_an_empty_store_makes_a_page(page_of):
    assert "No pool has been read yet" in page_of(Records())


@both_pages
def test_a_spark_service_shows_nothing_about_tasks(page_of):
    records = Records()
    records.pool(workload="spark")
    records.sample(0, 2, 2, 1)
    page = page_of(records)
    assert 'class="busy" d="M0' in page
    assert text_of(page, "waiting") is text_of(page, "memory") is None
    assert "Succeeded" not in text_of(page, "tiles")


@both_pages
@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"stale": "no answer", "last_good_tick": START + 700}, "last good reading is 5m old: no answer"),
        ({"stale": "no answer"}, "never been read: no answer"),
        ({"suspended_since": START + 940}, "suspended for 1m"),
        ({"rival": "SPYT's autoscaler is on"}, "Something else scales it: SPYT's autoscaler is on"),
        ({"observing": 'its `mode` is "observe"'}, 'not carried out: its mode is "observe"'),
        (
            {
                "kept": {"a": "busy", "b": "holds shuffle data", "c": "busy"},
                "workers_by_job": {"c": "main-7"},
            },
            "2 busy a, main-7 1 holds shuffle data b",
        ),
        (
            {"start_failure": "job 7: not found"},
            "workers fail to start Its last start failed: job 7: not found",
        ),
        ({"unmet": 2}, "at its maximum"),
        ({"unmet": 2, "schedule": "0 22 * * *"}, "held by its schedule"),
    ],
)
def test_a_pool_says_what_is_amiss_and_why_workers_stay(page_of, state, words):
    records = Records()
    records.pool(**state)
    records.sample(1000, 1, 1, 1)
    assert words in text_of(page_of(records), "pool-main")


@both_pages
def test_only_decisions_that_were_not_carried_out_are_marked(page_of):
    records = Records()
    records.decision(1, 0, 2, "starting 2 workers")
    records.decision(2, 2, 1, "releasing 1 worker", outcome="planned")
    records.decision(3, 2, 0, "releasing 2 workers", outcome="failed", detail="<denied>", tries=7)
    page = page_of(records)
    assert text_of(page, "decision-3").endswith("2 → 0 failed 7 times releasing 2 workers <denied>")
    assert text_of(page, "decision-1").endswith("main 0 → 2 starting 2 workers")
    assert text_of(page, "decision-2").endswith("main 2 → 1 only planned releasing 1 worker")


@both_pages
def test_memory_is_the_mean_of_what_was_measured_and_unknown_is_not_zero(page_of):
    records = Records()
    for attempt in ({"peak_memory": GB}, {"peak_memory": 3 * GB}, {}):
        records.task("align", attempt, asks=8 * GB)
    records.task("brief", {})
    assert "align 3 8 GB 2 GB 3 GB brief 1 no limit unknown" in text_of(page_of(records), "memory")


def test_a_stopped_services_workers_are_paid_until_its_last_record():
    records = Records()
    records.worker(0, 60, HOUR, price=3)
    records.worker(0, 60, None, price=3)
    records.event(2 * HOUR, "controller", "stopped")
    assert "main 2 3h 2m 9 " in text_of(records.report(), "cost")


def test_attempts_that_run_at_once_are_drawn_in_different_rows():
    records = Records()
    records.worker(0, 0, 200)
    records.event(200, "controller", "stopped")
    records.task("a", {"start": 0, "cause": "memory"}, {"start": 100})
    records.task("b", {"start": 50})
    page = records.report()
    assert '<rect class="memory" x="0%" width="50.0%" y="3.0"' in page
    assert '<rect class="succeeded" x="50.0%" width="50.0%" y="3.0"' in page
    assert '<rect class="succeeded" x="25.0%" width="50.0%" y="12.0"' in page


def test_a_report_of_months_is_summed_by_kind_and_stays_small():
    records = Records()
    records.months_of_work(12_000)
    page = records.report()
    assert len(page) < MB / 2
    assert all(row in text_of(page, "timeline") for row in ("Pool main", "kind-0", "other kinds"))
    assert "the latest 1,000" in text_of(page, "decisions")


def test_the_dashboards_work_does_not_grow_with_the_store(monkeypatch):
    for bound in ("_LIVE_SAMPLES", "_LIVE_ATTEMPTS"):
        monkeypatch.setattr(overview, bound, 200)

    def steps(tasks):
        records, counted = Records(), []
        records.months_of_work(tasks)
        records.store.commit()
        records.store._db.set_progress_handler(lambda: counted.append(1), 100)
        assert "have ended, from task" in dashboard(records, 100 * DAY, "week")
        return len(counted)

    assert steps(6000) < 1.2 * steps(2000)


def test_a_pool_that_last_changed_before_the_period_is_drawn_as_it_stood():
    records = Records()
    records.pool()
    records.sample(0, 2, 2, 2)
    assert 'class="busy" d="M0 100V0h600V100"' in dashboard(records, 30 * DAY, "hour")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_crash_blanks_only_the_outage_however_quiet_the_time_before_it(restarts):
    records = Records()
    record_start(records.store, "first", START, dry_run=False)
    records.worker(0, 0, None)
    records.sample(0, 1, 1, 1)
    record_alive(records.store, START + 240)
    records.store.commit()
    if restarts:
        record_start(records.store, "second", START + 300, dry_run=False)
        records.sample(301, 1, 1, 1)
        records.event(361, "controller", "stopped")
    paid_booting_busy = "6m1s 0s 5m" if restarts else "4m 0s 4m"
    assert f"main 1 {paid_booting_busy} " in text_of(records.report(), "cost")


def test_the_report_counts_the_workers_that_the_trace_lists_and_prints_a_tiny_cost_in_full():
    records = Records()
    records.worker(0, 1, 2, price=0.036)
    records.worker(0, None, 2, price=0.036)
    records.event(2, "controller", "stopped")
    tiles = text_of(records.report(), "tiles")
    assert f"Workers started {len(list(workers(records.store)))} 4s paid, 1 never came up" in tiles
    assert "Cost 0.00004 " in tiles


def test_a_report_claims_no_workers_that_were_only_watched_or_simulated():
    records = Records()
    records.pool(observing="this is a dry run")
    records.worker(0, 1, 2)
    assert "Workers seen 1 " in text_of(records.report(), "tiles")
    assert text_of(records.report(), "simulation") is None
    records.store.put(REPLAYS, 1)
    assert "Workers simulated 1 " in text_of(records.report(), "tiles")
    assert "No worker was started" in text_of(records.report(), "simulation")


@pytest.mark.parametrize("cause", ["a failed job", "a refusal"])
def test_a_pool_that_never_brought_up_a_worker_is_advised_on(cause):
    records = Records()
    records.pool(start_failure=cause * (cause == "a failed job"))
    records.worker(0, None, 2)
    if cause == "a refusal":
        records.decision(0, 0, 1, "starting 1 worker", outcome="failed", detail=cause)
    advice = text_of(records.report(), "advice")
    assert advice == f"Advice Pool main never brought up a worker. The last error: {cause}"


@both_pages
def test_pools_in_trouble_come_first_and_quiet_ones_are_folded(page_of):
    records = Records()
    for name in "abcd":
        records.pool(name)
    records.pool("working", slots=1, workers=1)
    records.pool("zombie", stale="no answer")
    page = page_of(records)
    assert text_of(page, "trouble").startswith("Pool zombie : stale")
    assert page.index('id="pool-zombie"') < page.index('id="pool-working"') < page.index('id="quiet"')
    assert text_of(page, "quiet").startswith("4 quiet pools, with no workers: a, b, c, d")


def test_long_names_stay_apart_wherever_they_differ():
    names = [shortened("x" * place + "y" + "x" * (199 - place)) for place in range(200)]
    assert len(set(names)) == 200
    assert max(map(len, names)) == 80


def test_the_banner_has_a_suspended_pool_and_a_stuck_application_and_a_shared_warning_is_told_once():
    records = Records()
    stuck = ApplicationNote("app-1", "huge", "me", "waits for 1 executor: no pool fits it", is_stuck=True)
    for number in range(12):
        records.pool(f"quiet-{number}", warnings=("it keeps one slot",))
    records.pool("y", suspended_since=START)
    records.pool(
        "z", applications=(stuck,), waiting=1, reason="nothing waits", reason_codes=("nothing_waits",)
    )
    page = dashboard(records)
    assert text_of(page, "trouble") == "Pool y : suspended. Pool z : an application cannot start."
    assert (page.count("it keeps one slot"), "12 quiet pools" in page, "nothing waits" in page) == (
        1,
        True,
        False,
    )
