import json
import random
import re
from contextlib import closing

import pytest

from slotwise.cli.audit_text import audit_text
from slotwise.model.errors import InputError
from slotwise.model.events import Event
from slotwise.model.tasks import Cause
from slotwise.records.audit import histories
from slotwise.records.audit.exports import LONGEST_LINE, audit_file, exported
from slotwise.records.audit.findings import Audit, audit_store
from slotwise.store.database import Store
from tests.records.story import task
from tests.support import ROOT


def faults(found):
    assert found["ok"] == (not found["violations"])
    return [(fault["entity"], fault["id"], fault["event"]) for fault in found["violations"]]


def gaps(found):
    return [(gap["entity"], gap["id"]) for gap in found["gaps"]]


def export(story):
    return b"".join(exported(story.store)).decode().splitlines()


def bare(lines):
    """With only the four keys that every event has."""
    return [json.dumps(dict(list(json.loads(line).items())[:4])) for line in lines]


def without(lines, entity, id, event):
    kept = [line for line in lines if list(json.loads(line).values())[1:4] != [entity, id, event]]
    assert len(kept) == len(lines) - 1
    return kept


@pytest.fixture
def check(tmp_path):
    def check(lines, encoding="utf-8", ending="\n"):
        path = tmp_path / "events.jsonl"
        path.write_bytes(ending.join(lines).encode(encoding))
        return audit_file(path)

    return check


@pytest.fixture
def ended(story):
    """A whole run, with a retry and a failure."""
    story.resize()
    retried, failed = story.submit(task(), task())
    for entry, cause, retry in (
        (retried, Cause.EXIT, True),
        (retried, None, False),
        (failed, Cause.EXIT, False),
    ):
        story.start(entry)
        story.end(entry, cause, retry)
    story.stop_worker()
    story.stop_controller()
    return story


def test_a_whole_record_passes_and_absent_optional_events_are_no_fault(ended, check):
    found = audit_store(ended.store, live=False)
    assert (faults(found), gaps(found), sum(found["running"].values())) == ([], [], 0)
    assert found["counts"]["attempt"] == {"started": 3, "ended": 3}
    missing = {(gone["entity"], gone["event"]): gone["required"] for gone in found["missing"]}
    assert missing["task", "cancelled"] is False and not any(missing.values())
    assert found["placement"] == {"tasks": 2, "tries": 3, "tries_per_task": 1.5, "most_tries": 2}
    assert re.search(r"cancelled +0 +optional", audit_text(found))
    assert check(export(ended)) == found


def test_the_loss_of_any_one_event_is_found_in_a_store_and_in_a_file(ended, check):
    lines = export(ended)
    assert len(lines) == 22
    for position, line in enumerate(lines):
        event = json.loads(line)
        damaged = ended.store.copy()
        damaged.write("DELETE FROM events WHERE number = ?", event["number"])
        damaged.commit()
        for found in audit_store(damaged, live=False), check(lines[:position] + lines[position + 1 :]):
            assert faults(found) == [(event["entity"], event["id"], event["event"])]
            assert [gone["event"] for gone in found["missing"] if gone["required"]] == [event["event"]]


def test_one_start_without_its_stop_among_thousands_is_named(story, check):
    story.run(2000)
    story.store.write("DELETE FROM events WHERE id = '1234.1' AND event = 'ended'")
    story.store.commit()
    lines = export(story)
    for found in audit_store(story.store, live=True), check(lines), check(bare(lines)):
        assert faults(found) == [("attempt", "1234.1", "ended")]
        assert "attempt 1234.1 has `started` and no `ended`" in audit_text(found)


@pytest.mark.parametrize("lost", [("attempt", "1.1", "ended"), ("task", "1", "succeeded")])
def test_other_entities_show_that_one_is_over(ended, check, lost):
    assert faults(check(without(bare(export(ended)), *lost))) == [lost]


def test_an_attempt_cannot_outlive_its_worker(story, check):
    story.start(*story.submit(task()))
    story.stop_worker()
    for found in audit_store(story.store, live=True), check(export(story)):
        assert faults(found) == [("attempt", "1.1", "ended")]


def test_an_attempt_with_no_events_at_all_is_missed(ended, check):
    lines = [line for line in export(ended) if '"1.1"' not in line]
    assert faults(check(lines)) == [("attempt", "1.1", "started")]


def test_what_still_runs_is_no_fault_even_after_the_controller_has_stopped(story, check):
    running, _ = story.submit(task(), task())
    story.start(running)
    story.stop_controller()
    for found in audit_store(story.store, live=False), check(export(story)), check(bare(export(story))):
        assert faults(found) == []
        assert found["running"] == {"controller": 0, "pool": 0, "worker": 1, "task": 2, "attempt": 1}


def test_a_crash_is_a_gap_before_and_after_the_restart(story):
    [entry] = story.submit(task())
    story.start(entry)
    assert gaps(audit_store(story.store, live=True)) == []
    assert gaps(audit_store(story.store, live=False)) == [("controller", "1")]
    story.start_controller()
    story.resize(Event.POOL_RECOVERED)
    story.end(entry, Cause.LOST, retry=True)
    found = audit_store(story.store, live=True)
    assert (faults(found), gaps(found)) == ([], [("controller", "1"), ("pool", "small"), ("attempt", "1.1")])


def test_a_store_that_changes_while_it_is_read_has_no_false_faults(story):
    entries = story.submit(*[task()] * 3 * histories.PAGE)
    for entry in entries:
        story.start(entry)
    story.resize(times=histories.PAGE)
    audit = Audit()
    with closing(Store.read_only(story.folder)) as reader:
        for history in histories.stored(reader):
            audit.check([history])
            if (history.entity, history.id) == ("task", "1"):
                for entry in entries:
                    story.end(entry)
                story.stop_worker()
    assert faults(audit.result()) == []
    assert audit.result()["running"]["attempt"] == histories.PAGE


def test_the_order_of_lines_does_not_matter_but_that_of_events_does(ended, check):
    lines = export(ended)
    assert [json.loads(line)["number"] for line in lines] == list(range(1, 23))
    assert check(random.Random(1).sample(lines, len(lines))) == check(lines)
    assert ("attempt", "1.1", "started") in faults(check(bare(lines)[::-1]))


def test_any_repeated_line_is_named(ended, check):
    lines = export(ended)
    for line in lines:
        event = json.loads(line)
        assert faults(check([*lines, line])) == [(event["entity"], event["id"], event["event"])]


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n"), ("utf-8", "\r"), ("utf-8", " \n\n")],
)
def test_a_file_saved_by_an_editor_gives_the_same_result(ended, check, encoding, ending):
    assert check(["Events of Monday", *export(ended)], encoding, ending) == check(export(ended))


def test_an_array_with_an_event_a_line_and_retyped_words_gives_the_same_result(ended, check):
    lines = [
        line.replace('"attempt"', '" Attempt"').replace('"started"', '"STARTED"') for line in export(ended)
    ]
    assert check(["[", ",\n".join(lines), "]"]) == check(export(ended))


def test_a_file_torn_within_its_last_line_is_survived_and_the_line_named(ended, check):
    *lines, last = export(ended)
    for length in range(1, len(last)):
        found = check([*lines, last[:length]])
        assert (faults(found), gaps(found)) == ([], [("controller", "1"), ("line", "22")])


@pytest.mark.parametrize(
    ("lost", "torn"),
    [(("attempt", "1.1", "ended"), '{"ti'), (("worker", "small-1", "stopped"), '{"entity": "task", "id')],
)
def test_a_torn_line_does_not_excuse_what_it_cannot_have_been(ended, check, lost, torn):
    assert faults(check([*without(export(ended), *lost), torn])) == [lost]


@pytest.mark.parametrize(
    "line",
    [
        '{"time": 1',
        "noise",
        "[]",
        '{"time": 1}',
        '{"time":1,"entity":"cat","id":"1","event":"x"}',
        '{"a":' * 9999,
    ],
    ids=range(6),
)
def test_damage_within_a_file_is_a_fault_with_its_line(ended, check, line):
    lines = export(ended)
    assert faults(check([*lines[:5], line, *lines[5:]])) == [("line", "6", None)]


def test_a_last_line_that_is_whole_but_wrong_is_not_excused_as_torn(ended, check):
    assert faults(check([*export(ended), '{"time": 1,}'])) == [("line", "23", None)]


def test_an_event_outside_the_catalogue_is_a_fault(ended, check):
    line = '{"time": 1, "entity": "task", "id": 1, "event": "paused"}'
    assert faults(check([*export(ended), line])) == [("task", "1", "paused")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "it is empty"),
        (["a,b"] * 500, "line 1 is not JSON"),
        (["x" * LONGEST_LINE], "longer than the limit"),
    ],
)
def test_a_file_that_is_no_export_is_refused(check, lines, message):
    with pytest.raises(InputError, match=message):
        check(lines)


def test_the_manual_lists_the_catalogue():
    rows = [
        f"| {one.entity} | `{one.name}` | {one.presence} "
        f"| {', '.join(name or '(first)' for name in one.after)} | {'yes' * one.final} | {one.meaning} |"
        for one in (event.value for event in Event)
    ]
    assert (ROOT / "docs/records.md").read_text().endswith("\n".join(rows) + "\n")
