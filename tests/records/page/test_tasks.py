"""The lists of tasks."""

from dataclasses import replace

import pytest

from slotwise.model.errors import InputError
from slotwise.model.reasons import Why
from slotwise.model.units import GB
from slotwise.records.page import Dashboard, View, task_page, tasks
from slotwise.records.page.tasks import PAGE, read_listing
from slotwise.records.why import no_service
from slotwise.store.batches import count_new
from tests.records.page.records import START, Records, text_of

FAILS = {"cause": "exit", "exit": 3}


def dashboard(records, **view):
    return Dashboard().page(records.store, replace(records.status(), running=True), START, View(**view))


@pytest.mark.parametrize("page_of", [dashboard, Records.report], ids=["dashboard", "report"])
def test_a_failed_task_has_its_label_cause_exit_status_and_sizes_and_nothing_private(page_of):
    records = Records()
    records.task("align", {})
    killed = {"cause": "memory", "exit": 137, "evidence": "secret", "time": 60}
    attempts = killed | {"memory": GB}, killed | {"grown_from": 2 * GB, "memory": 4 * GB}
    records.task("align", *attempts, reason="ran out of memory", each_values='{"a": "S042", "b": "secret"}')
    page = page_of(records)
    assert text_of(page, "task-2") == "2 align:S042 ran out of memory 137 1 CPU, 1 GB → 2 GB → 4 GB, 1m"
    assert text_of(page, "task-1") is None
    assert "secret" not in page


@pytest.mark.parametrize("kind", ["", "b"])
def test_the_pages_hold_each_task_of_the_status_and_kind_once(kind):
    records, names = Records(), "cab" * PAGE * 2
    for name in names:
        records.task(name, FAILS)
        records.task(name, status="waiting")
    records.store.commit()
    pages = [read_listing(records.store, "failed", kind)]
    while pages[-1].has_more:
        pages.append(read_listing(records.store, "failed", kind, pages[-1].tasks[-1].id))
    expected = sorted((name, 2 * index + 1) for index, name in enumerate(names) if kind in ("", name))
    assert [(task.kind, task.id) for page in pages for task in page.tasks] == expected
    assert {len(page.tasks) for page in pages} == {PAGE}
    assert pages[0].kinds == ["a", "b", "c"]


def test_a_batch_that_is_not_accepted_yet_is_not_listed():
    records = Records()
    records.store.insert("batches", id=2, source="", submitted=START, fail_fast=0)
    records.task("early", status="waiting", batch=2)
    records.store.commit()
    assert read_listing(records.store, "waiting") == tasks.Listing("waiting", [], False, [])


def test_the_list_gives_the_reason_that_why_gives_and_its_evidence_only_to_the_full_token():
    records = Records()
    records.task(
        "align", {"cause": "exit", "exit": 0, "evidence": "it left no output a.bam"}, reason="failed"
    )
    records.task("huge", status="waiting")
    status = replace(records.status(), running=True)

    def row(id, listed, **options):
        live = lambda ids: dict.fromkeys(ids, ((Why.NO_POOL(misfit="no pool has 9 TB"),), 0))  # noqa: E731
        page = Dashboard().page(records.store, status, START, View(status=listed), live, **options)
        return text_of(page, f"task-{id}")

    assert "no pool has 9 TB" in row(2, "waiting")
    assert ["a.bam" in row(1, "failed", has_full_token=full) for full in (False, True)] == [False, True]


def test_successes_are_listed_latest_first_and_failures_of_a_replaced_run_apart():
    records = Records()
    records.store.write("UPDATE batches SET run_file = 'tasks.toml'")
    records.store.insert(
        "batches", id=2, source="", submitted=START, fail_fast=0, accepted=1, run_file="tasks.toml"
    )
    records.task("align", FAILS)
    for ending in range(1, PAGE + 3):
        records.task("align", FAILS, {}, batch=2, ending=ending)
    records.store.write("UPDATE tallies SET count = 0 WHERE batch = 1 AND status = 'succeeded'")
    page = dashboard(records)
    assert ("Failed in earlier runs 1" in page, 'class="value bad"' in page) == (True, False)
    first = read_listing(records.store, "succeeded")
    rest = read_listing(records.store, "succeeded", after=first.tasks[-1].id)
    assert [task.id for task in first.tasks + rest.tasks] == list(range(PAGE + 3, 1, -1))
    assert [len(read_listing(records.store, each).tasks) for each in ("failed", "earlier")] == [0, 1]


def test_a_tasks_page_has_any_attempts_output_as_a_terminal_left_it():
    records = Records()
    command = '{"run": "true", "workdir": "/work", "setup": "module load java", "stdout": "out.txt"}'
    records.task("align", FAILS, FAILS, reason="failed " * 200 + "at last", command=command)
    trace = "10%\r50%\r100%\n\x1b[31mjava.lang.IllegalStateException\x1b[0m\n" + "\tat Some.frame\n" * 150
    records.store.insert("output", task=1, attempt=1, stream=2, position=0, data=trace.encode())
    records.store.commit()
    first, last = (
        task_page(records.store, View(task=1, attempt=attempt), START, no_service, has_full_token=True)
        for attempt in (1, 0)
    )
    assert "<pre>100%\njava.lang.IllegalStateException\n" in first
    assert "IllegalStateException" not in last
    assert all(
        words in last for words in ("at last", "module load java", "/work", "out.txt", "<title>Task 1")
    )


def with_many(count):
    """In turn: waiting, failed and succeeded, of two kinds."""
    records = Records()
    records.store.write(
        "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < ?)"
        " INSERT INTO tasks (id, batch, request, name, status, priority, blocked, command, submitted)"
        " SELECT id, 1, 1, 'k' || (id % 2), json_extract(?, '$[' || (id % 3) || ']'), 1, 0, '{}', 0 FROM n",
        count,
        '["waiting", "failed", "succeeded"]',
    )
    count_new(records.store, 1, {("k0", status): count // 3 for status in ("waiting", "failed")})
    records.store.commit()
    return records


@pytest.mark.parametrize("view", [{}, {"status": "running"}, {"status": "waiting", "kind": "k1"}], ids=str)
@pytest.mark.parametrize("depth", [0, 0.5])
def test_no_page_costs_more_with_more_tasks(view, depth):
    def steps(count):
        records, counted = with_many(count), []
        records.store._db.set_progress_handler(lambda: counted.append(1), 1)
        assert text_of(dashboard(records, after=int(depth * count), **view), "listing")
        return len(counted)

    assert steps(9_000) <= 1.05 * steps(300)


def test_the_report_counts_every_failure_and_names_a_rare_one_among_a_flood(monkeypatch):
    monkeypatch.setattr(tasks, "MOST_FAILURES", 5)
    records = Records()
    for _ in range(30):
        records.task("align", FAILS, reason="exited with status 3")
    records.task("align", FAILS, {"cause": "time"}, reason="ran out of time")
    records.task("huge", status="failed", reason="no pool can hold it")
    page = records.report()
    groups = "30 align failed, exit status 3 1 align ran out of time 1 huge none was made"
    assert groups in text_of(page, "failures")
    assert "These are 5 of 32" in text_of(page, "failures")
    assert [id for id in range(1, 33) if text_of(page, f"task-{id}")] == [1, 2, 3, 31, 32]


@pytest.mark.parametrize(
    "query", [{"last": "century"}, {"last": ""}, {"status": "done"}, {"after": "-1"}, {"task": "9" * 30}]
)
def test_a_bad_address_names_its_key(query):
    with pytest.raises(InputError, match=f"`{next(iter(query))}` is"):
        View.of(query)
