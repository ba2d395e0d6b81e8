"""Says whether a record of events is whole: counts, faults, what still runs, and gaps left by crashes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from slotwise.model.events import CATALOGUE
from slotwise.model.tasks import Cause
from slotwise.records.audit.histories import SETTLED, History, stored
from slotwise.records.audit.sequences import Fault, Sequence
from slotwise.store.database import Store

MOST_NAMED = 1000
"""The most violations, and the most gaps, that are listed. The rest are only counted."""

_RECORDED = "the state folder says that it is over"


def audit_store(store: Store, *, live: bool) -> dict[str, Any]:
    """`live`: a controller has the store now."""
    audit = Audit()
    audit.check(stored(store))
    if not live:
        audit.note_dead_controller()
    return audit.result()


class Audit:
    def __init__(self) -> None:
        self._counts: dict[str, dict[str, int]] = {
            entity: dict.fromkeys(names, 0) for entity, names in CATALOGUE.items()
        }
        self._entities, self._running = dict.fromkeys(CATALOGUE, 0), dict.fromkeys(CATALOGUE, 0)
        self._lacking: Counter[tuple[str, str]] = Counter()
        self._violations: list[dict[str, Any]] = []
        self._gaps: list[dict[str, Any]] = []
        self._violation_count = self._gap_count = 0
        self._tries: Counter[int] = Counter()
        self._stopped_workers: set[str] = set()
        self._open_controller: tuple[History, Sequence] | None = None
        self._lacks_last = False
        """Nothing in the record follows from the event that the latest fault lacks."""

    def check(self, histories: Iterable[History]) -> None:
        checks: dict[str, Callable[[History], object]] = {
            "controller": self._controller,
            "pool": self._pool,
            "worker": self._worker,
            "task": self._task,
            "attempt": self._attempt,
        }
        for history in histories:
            checks[history.entity](history)

    def note_dead_controller(self) -> None:
        if self._open_controller:
            self._running["controller"] -= 1
            self._gap(self._open_controller[0], "crashed, and no other has started since")

    def note_damage(self, line: int, problem: str) -> None:
        self._violation({"entity": "line", "id": str(line), "event": None, "problem": problem})

    def note_torn_line(self, line: int, legible: Mapping[str, str]) -> None:
        """Notes a torn last line, after all else. It excuses one absent event that it could have held."""
        if self._violation_count == 1 and self._lacks_last and legible.items() <= self._violations[0].items():
            ending = self._violations.pop()
            self._violation_count = 0
            self._lacking.clear()
            self._gap(History(ending["entity"], ending["id"], ()), "lost its last event with the torn line")
        self._gap(History("line", str(line), ()), "is torn: the file ends in the middle of it")

    def result(self) -> dict[str, Any]:
        tasks, tries = self._tries.total(), sum(tries * tasks for tries, tasks in self._tries.items())
        return {
            "ok": not self._violation_count,
            "counts": self._counts,
            "missing": [
                {
                    "entity": entity,
                    "event": name,
                    "required": (entity, name) in self._lacking,
                    "presence": declared.presence.value,
                    "lacking": self._lacking[entity, name],
                }
                for entity, names in CATALOGUE.items()
                for name, declared in names.items()
                if (entity, name) in self._lacking or not self._counts[entity][name]
            ],
            "violations": self._violations,
            "gaps": self._gaps,
            "entities": self._entities,
            "running": self._running,
            "totals": {
                "events": sum(sum(counts.values()) for counts in self._counts.values()),
                "violations": self._violation_count,
                "gaps": self._gap_count,
            },
            "placement": {
                "tasks": tasks,
                "tries": tries,
                "tries_per_task": tries / tasks if tasks else None,
                "most_tries": max(self._tries, default=None),
            },
        }

    def _controller(self, history: History) -> None:
        if self._open_controller:
            earlier, sequence = self._open_controller
            self._running["controller"] -= 1
            self._fault(earlier, sequence.unended(f"controller {history.id} came after it"))
        sequence = self._walk(history)
        self._open_controller = (history, sequence) if self._close(history, sequence) else None
        if "crashed" in sequence.counts:
            self._gap(history, "crashed; nothing was recorded until the next one started")

    def _pool(self, history: History) -> None:
        sequence = self._walk(history)
        self._close(history, sequence)
        if times := sequence.counts.get("recovered"):
            self._gap(history, f"had {times} of its changes cut short by a crash, and settled afterwards")

    def _worker(self, history: History) -> None:
        if not self._close(history, self._walk(history)):
            self._stopped_workers.add(history.id)

    def _task(self, history: History) -> None:
        sequence = self._walk(history)
        is_open = self._close(history, sequence)
        if history.tries:
            self._tries[history.tries] += 1
        starts, attempts = sequence.counts.get("started", 0), history.attempts
        evidence = ""
        if sequence.last != "started" and starts >= len(attempts):
            evidence = f"its task has `{sequence.last}` after it"
        elif not sequence.is_open:
            evidence = "its task has ended"
        ended = False
        for attempt in attempts:
            ended = self._attempt(attempt, evidence if attempt is attempts[-1] else "a later attempt began")
        if sequence.faults or not sequence.counts:
            return
        if starts < len(attempts):
            problem = f"has {starts} `started` for {len(attempts)} attempts"
            self._fault(history, Fault(problem, "started"))
        elif starts > len(attempts):
            absent = {f"{history.id}.{n + 1}" for n in range(starts)} - {attempt.id for attempt in attempts}
            for id in sorted(absent):
                fault = Fault("has no events, although its task has started it", "started")
                self._fault(History("attempt", id, ()), fault, is_last=sequence.last == "started")
        elif is_open and ended and not evidence:
            self._running["task"] -= 1
            self._fault(history, sequence.unended("its attempt has ended"), is_last=True)

    def _attempt(self, history: History, evidence: str = "") -> bool:
        """Returns whether its end is recorded."""
        sequence = self._walk(history)
        if any(event.detail == Cause.LOST for event in history.events):
            self._gap(history, "was lost with its worker, so its result is unknown")
        if not evidence and history.worker in self._stopped_workers:
            evidence = f"its worker, {history.worker}, has stopped"
        self._close(history, sequence, evidence)
        return not sequence.is_open

    def _walk(self, history: History) -> Sequence:
        sequence, counts = Sequence(history), self._counts[history.entity]
        self._entities[history.entity] += 1
        for name, count in sequence.counts.items():
            if name in counts:
                counts[name] += count
        for fault in sequence.faults:
            self._fault(history, fault)
        return sequence

    def _close(self, history: History, sequence: Sequence, evidence: str = "") -> bool:
        """Checks the sequence against evidence that it is over, and says whether it is still running."""
        ending, declared = None, CATALOGUE[history.entity]
        for name in history.expects:
            if name in declared and declared[name].final and sequence.is_open:
                ending = name
            elif name in declared and sequence.lacks(name):
                self._fault(history, Fault(f"has no `{name}`, which the state folder says it had", name))
        if not sequence.is_open:
            return False
        if evidence or ending or SETTLED in history.expects or not sequence.counts:
            self._fault(history, sequence.unended(evidence or _RECORDED, ending), is_last=not evidence)
            return False
        self._running[history.entity] += 1
        return True

    def _fault(self, history: History, fault: Fault, *, is_last: bool = False) -> None:
        self._lacks_last = is_last
        if fault.missing:
            self._lacking[history.entity, fault.event] += 1
        self._violation(
            {"entity": history.entity, "id": history.id, "event": fault.event, "problem": fault.problem}
        )

    def _violation(self, violation: dict[str, Any]) -> None:
        self._violation_count += 1
        if len(self._violations) < MOST_NAMED:
            self._violations.append(violation)

    def _gap(self, history: History, what: str) -> None:
        self._gap_count += 1
        if len(self._gaps) < MOST_NAMED:
            self._gaps.append({"entity": history.entity, "id": history.id, "problem": what})
