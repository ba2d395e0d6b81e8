import pytest

from slotwise.config.settings import PushSettings, RecordsSettings
from slotwise.model.applications import ApplicationRecord, ExecutorRecord, JobStretch
from slotwise.model.events import Event
from slotwise.model.plans import PoolPlan
from slotwise.model.status import PoolStatus
from slotwise.model.units import DAY
from slotwise.records.audit.findings import audit_store
from slotwise.scheduling.sizing import MOST_KINDS
from slotwise.store import retention
from slotwise.store.applications import ApplicationLedger, read_applications
from slotwise.store.batches import PART
from slotwise.store.database import StoreError
from slotwise.store.pools import PoolRecord
from slotwise.store.retention import GRACE, Retention
from tests.records.story import task

MONTH = 31 * DAY
TABLES = (
    "events",
    "batches",
    "requests",
    "tasks",
    "tallies",
    "kind_tallies",
    "attempts",
    "output",
    "workers",
    "samples",
    "decisions",
)


def sweep(story, own_run=None, **settings):
    """The audit must hold between any two steps."""
    for _ in Retention(story.store, own_run).sweep(RecordsSettings(**settings), story.now):
        assert audit_store(story.store, live=True)["violations"] == []


def batches(story):
    return story.column("SELECT id FROM batches")


def tick(story, slots, record=None):
    record = record or story.pool
    record.ticked(PoolStatus("small", "local", "tasks", 1, slots=slots), None, story.now)
    record.decided(PoolPlan("small", slots, slots + 1, ()), "work waits", story.now)
    story.resize()


def test_a_service_that_runs_for_a_year_stops_growing(story):
    sizes, keeper = [], Retention(story.store)
    for day in range(365):
        story.run(3)
        tick(story, day)
        story.stop_worker(story.add_worker())
        story.store.emit(Event.CONTROLLER_RELOADED, day + 1, story.now)
        story.start_controller()
        story.clock.sleep(DAY)
        list(keeper.sweep(RecordsSettings(), story.now))
        sizes.append([story.store.row(f"SELECT count(*) FROM {table}")[0] for table in TABLES])
    assert sizes[40] == sizes[-1]
    assert len(batches(story)) == 30
    assert audit_store(story.store, live=True)["ok"]


def test_a_batch_is_kept_from_when_its_last_task_ended(story):
    slow, quick = story.submit(task(), task())
    story.start(quick)
    story.end(quick)
    story.start(slow)
    story.clock.sleep(MONTH)
    sweep(story)
    story.end(slow)
    story.clock.sleep(29 * DAY)
    sweep(story)
    assert story.column("SELECT id FROM tasks") == [1, 2]
    story.clock.sleep(2 * DAY)
    sweep(story)
    assert batches(story) == story.column("SELECT id FROM events WHERE entity IN ('task', 'attempt')") == []


def test_a_batch_outstays_its_unfinished_descendants(story):
    [parent] = story.run()
    [child] = story.run(parent=parent)
    story.submit(task(priority=0), parent=child)
    story.clock.sleep(MONTH)
    sweep(story, max_tasks=1)
    sweep(story, max_tasks=1)
    assert batches(story) == [1, 2, 3]


def test_an_endless_supervisors_batches_go_by_age_but_never_early(story):
    [supervisor] = story.submit(task())
    story.start(supervisor)
    story.run(2, parent=supervisor)
    story.clock.sleep(MONTH)
    story.run(2, parent=supervisor)
    story.clock.sleep(DAY)
    sweep(story, max_tasks=1)
    assert batches(story) == [1, 3]


def test_past_max_tasks_the_oldest_batches_go_once_their_waiters_have_seen_them_end(story):
    for _ in range(4):
        story.run(3)
    sweep(story, max_tasks=7)
    assert batches(story) == [1, 2, 3, 4]
    story.clock.sleep(GRACE + 1)
    sweep(story, max_tasks=7)
    assert batches(story) == [3, 4]


def test_a_run_keeps_all_of_its_own(story):
    story.run()
    [parent] = story.run()
    story.run(parent=parent)
    story.clock.sleep(MONTH)
    sweep(story, own_run=2)
    assert batches(story) == [2, 3]


def test_unpushed_records_stay_until_pushing_is_switched_off(story):
    story.ledger.pushes = True
    story.run()
    story.clock.sleep(MONTH)
    story.run()
    sweep(story, push=PushSettings(url="http://127.0.0.1:9"))
    assert batches(story) == story.column("SELECT task FROM outbox") == [1, 2]
    sweep(story)
    assert batches(story) == story.column("SELECT task FROM outbox") == [2]


def test_a_deletion_that_a_full_disk_cut_short_is_finished_later(story):
    story.run(PART + 1)
    story.clock.sleep(MONTH)
    keeper = Retention(story.store)
    with pytest.raises(StoreError):
        for _ in keeper.sweep(RecordsSettings(), story.now):
            if story.column("SELECT count(*) FROM tasks") == [1]:
                story.store.row("PRAGMA query_only = ON")
    assert audit_store(story.store, live=True)["entities"]["task"] == 0
    story.store.row("PRAGMA query_only = OFF")
    list(keeper.sweep(RecordsSettings(), story.now))
    assert batches(story) == []


def test_each_pools_last_sample_stays_as_do_live_workers_and_a_change_under_way(story):
    other = PoolRecord(story.store, "other", story.now)
    tick(story, 7, other)
    for slots in range(PART + 5):
        tick(story, slots)
    story.store.write("INSERT INTO journal VALUES ('small', 'change', '')")
    story.store.emit(Event.POOL_RESIZING, "small", story.now)
    story.store.commit()
    story.clock.sleep(MONTH)
    sweep(story)
    assert story.column("SELECT slots FROM samples") == [7, PART + 4]
    assert story.column("SELECT event FROM events WHERE id = 'small'") == ["added", "resizing"]
    assert story.column("SELECT id FROM workers") == ["small-1"]


def test_a_pool_that_never_rests_is_bounded_by_rows(story, monkeypatch):
    monkeypatch.setattr(retention, "MOST_ROWS", 10)
    for slots in range(100):
        tick(story, slots)
        story.stop_worker(story.add_worker())
        story.clock.sleep(1)
    sweep(story)
    for rows in ("samples", "decisions", "workers", "events WHERE event = 'resized'"):
        assert 10 <= story.store.row(f"SELECT count(*) FROM {rows}")[0] <= 12


def test_the_oldest_output_goes_first_and_no_more_than_must(story):
    for entry in story.run(500):
        story.ledger.output(entry, 1, 0, b"x" * 10, limit=100)
    story.store.commit()
    list(Retention(story.store).trim_output(25))
    assert story.column("SELECT task FROM output") == [499, 500]


def test_what_was_learned_never_ages_but_the_kinds_are_bounded(story):
    story.ledger.learn("memory", {"oldest": b""}, 1)
    story.ledger.learn("run time", {"oldest": b""}, 1)
    story.ledger.learn("memory", {str(kind): b"" for kind in range(MOST_KINDS)}, 2)
    story.store.commit()
    sweep(story)
    assert set(story.ledger.learned("memory")) == {str(kind) for kind in range(MOST_KINDS)}
    assert set(story.ledger.learned("run time")) == {"oldest"}


def test_a_spark_application_outstays_its_executors_and_jobs(story):
    ledger, began = ApplicationLedger(story.store, "spark"), story.now
    for name, end in (("short", began + 60), ("long", began + MONTH)):
        application = ApplicationRecord(name, name, "etl", began, end)
        for id, until in (("first", began + 30), ("last", end)):
            ledger.write(application, ExecutorRecord(id, 1000, None, began, until - 10, until))
            ledger.write(application, JobStretch(until - 10, until, needs_shuffle=False))
    story.store.commit()
    story.clock.sleep(MONTH)
    sweep(story)
    [kept] = read_applications(story.store)
    assert (kept.record.name, len(kept.stretches)) == ("long", 1)
    assert story.column("SELECT id FROM executors") == ["last"]
    story.clock.sleep(MONTH)
    sweep(story)
    for table in ("applications", "executors", "job_stretches"):
        assert story.column(f"SELECT since FROM {table}") == []
