import subprocess

from prometheus_client.parser import text_string_to_metric_families

from slotwise.model.status import PoolStatus, ServiceStatus, Wait, Waiting
from slotwise.records.metrics import exposition
from tests.support import program


def scrape(story, *pools, **fields):
    text = exposition(ServiceStatus(True, False, pools, {"waiting": 0}, **fields), story.store, 1000).decode()
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    return {
        (sample.name.removeprefix("slotwise_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_what_has_not_happened_is_zero_not_absent(story):
    found = scrape(story, PoolStatus("a", "local", "tasks", 1))
    for name in ("concurrency_limit", "last_overload_timestamp_seconds", "first_unpushed_timestamp_seconds"):
        assert found[name,] == 0
    assert found["pool_suspended_seconds", "a"] == found["pool_rival", "a"] == 0
    assert [found["waiting_tasks", wait.value] for wait in Wait] == [0] * len(Wait)


def test_a_pool_has_spyts_nine_gauges_and_what_an_operator_pages_on(story):
    name = 'odd "name"\n'
    nine = {"slots": 1, "running": 2, "planned": 3, "workers": 4, "busy": 5, "waiting_apps": 6}
    nine |= {"cpus": 7, "cpus_used": 8, "longest_wait": 9}
    trouble = {"last_good_tick": 10, "suspended_since": 989, "unmet": 12, "unmatched": 13, "rival": "seen"}
    found = scrape(story, PoolStatus(name, "ytsaurus", "spark", 1, **nine, **trouble))
    gauges = (
        *("slots", "running_jobs", "planned_jobs", "workers", "busy_workers", "waiting_apps", "cpus"),
        *("used_cpus", "longest_wait_seconds", "last_good_tick_timestamp_seconds", "suspended_seconds"),
        *("unmet_demand", "unmatched_workers", "rival"),
    )
    assert [found[f"pool_{gauge}", name] for gauge in gauges] == [*range(1, 14), 1]


def test_waiting_tasks_are_summed_by_reason_so_that_kinds_add_no_series(story):
    waiting = tuple(Waiting(f"kind{number}", 2, Wait.BOOTING, "") for number in range(100))
    found = scrape(story, waiting=waiting)
    assert found["waiting_tasks", "booting"] == 200
    assert found.keys() == scrape(story).keys()


def test_the_outbox_shows_its_size_and_age(story):
    story.ledger.pushes = True
    story.run(3)
    found = scrape(story)
    assert (found["unpushed_records",], found["first_unpushed_timestamp_seconds",]) == (3, story.now)
