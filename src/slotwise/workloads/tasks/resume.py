"""What a new run of a task file can keep of its last one, and why the rest must run."""

import hashlib
import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence

from slotwise.model.tasks import UNFINISHED, Command, Growth, Progress, Request, Status, TaskSpec
from slotwise.store.batches import Inheritance
from slotwise.store.database import Store
from slotwise.store.resume import EarlierTask, earlier_tasks, last_run
from slotwise.workloads.tasks.changed_files import ChangedFiles

_DEFINING = {
    "command": "run",
    **{key: key for key in ("workdir", "env", "setup", "shell", "stdout", "stderr")},
}
"""With its name, these keys are a task. Each has its field of `Command`. Editing another reruns nothing."""
STILL_RUNS = "it is still running, and is taken over"


class Resumption:
    """Tasks go by their position in the file. Construction blocks on the file system."""

    def __init__(self, store: Store, file: str, tasks: Sequence[TaskSpec], files: ChangedFiles) -> None:
        self.last, self.files, self._tasks = last_run(store, file), files, tasks
        self.reasons: dict[int, str] = {}
        """Why each task that has yet to succeed must run."""
        self._stale: set[int] = set()
        """Those whose own files have changed."""
        self.doubted: set[int] = set()
        """Those with a file that only a worker can vouch for."""
        self.has_failures = False
        """Some task of the last run did not succeed."""
        self._kept: dict[int, int] = {}
        self._reached: dict[int, Progress] = {}
        self.inherited = Inheritance(self._kept, self._reached)
        self._awaited: dict[int, tuple[int, ...]] = {}
        """For those that have begun: the gates that they awaited then."""
        self._members: Counter[int] = Counter()
        """For each of those gates, a sum that stands for the set of its members."""
        self._gone: list[EarlierTask] = []
        for position, earlier in self._matches(
            earlier_tasks(store, self.last.batch) if self.last else iter(())
        ):
            self._judge(position, earlier)
        self._explain_the_unmatched()
        self._rerun_what_follows()

    @property
    def succeeded(self) -> int:
        return len(self._tasks) - len(self.reasons)

    @property
    def suspects(self) -> set[int]:
        """Those whose files call for resuming at once. A doubt is not worth running failed tasks again."""
        return self._stale if self.has_failures else self._stale | self.doubted

    def results_left(self) -> list[str]:
        """The files of the last run that no task of this one has."""
        left = dict.fromkeys(path for task in self._gone for path in task.command.results)
        for task in self._tasks if left else ():
            for path in task.command.results:
                left.pop(path, None)
        return self.files.existing(left)

    def _matches(self, earlier: Iterator[EarlierTask]) -> Iterator[tuple[int, EarlierTask]]:
        """Tasks that are alike are paired by their values first, and then in order."""
        free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for position, task in enumerate(self._tasks):
            free[_identity(task.request.kind, task.command), _values(task.each)].append(position)
        unpaired = []
        for each in earlier:
            self.has_failures |= each.status != Status.SUCCEEDED
            for gate in each.member_of:
                self._members[gate] += _mark(each.id)
            if positions := free.get((_identity(each.name, each.command), _values(each.each))):
                yield positions.popleft(), each
            else:
                unpaired.append(each)
        self._unmatched = {position for positions in free.values() for position in positions}
        free.clear()
        for position in sorted(self._unmatched) if unpaired else ():
            task = self._tasks[position]
            free[_identity(task.request.kind, task.command)].append(position)
        for each in unpaired:
            if positions := free.get(_identity(each.name, each.command)):
                self._unmatched.remove(positions[0])
                yield positions.popleft(), each
            else:
                self._gone.append(each)

    def _judge(self, position: int, earlier: EarlierTask) -> None:
        task, status = self._tasks[position], earlier.status
        unseen_before = self.files.unseen_looks
        progress = earlier.progress or Progress()
        saved = progress.saved if task.request.restartable and status != Status.SUCCEEDED else ""
        if saved or any(progress[:3]):
            self._reached[position] = _within(progress, task.request)._replace(saved=saved)
        if saved:
            self._awaited[position] = earlier.awaits
        if status != Status.SUCCEEDED and (status not in UNFINISHED or earlier.is_cancelled):
            ending = "cancelled" if status in UNFINISHED else status
            self.reasons[position] = "it failed" if status == Status.FAILED else f"it was {ending}"
        elif earlier.begun is not None and earlier.is_outdated:
            self.reasons[position] = "a task that it comes after was retried since"
        elif earlier.begun is not None and (change := self.files.change(task, earlier)):
            self.reasons[position] = change
            self._stale.add(position)
        else:
            self._kept[position] = earlier.id
            if earlier.begun is not None:
                self._awaited[position] = earlier.awaits
            if status != Status.SUCCEEDED:
                self.reasons[position] = "it had not started" if earlier.begun is None else STILL_RUNS
        if self.files.unseen_looks > unseen_before:
            self.doubted.add(position)

    def _explain_the_unmatched(self) -> None:
        before = {(task.name, _values(task.each)): task.command for task in self._gone}
        # A row whose first value stays is the same sample, with other values.
        before |= {(task.name, _values(task.each)[:1]): task.command for task in self._gone}
        for position in self._unmatched:
            task = self._tasks[position]
            name, values = task.request.kind, _values(task.each)
            old = before.get((name, values)) or before.get((name, values[:1])) or task.command
            keys = [
                key for key, field in _DEFINING.items() if getattr(old, field) != getattr(task.command, field)
            ]
            self.reasons[position] = f"its `{'` and `'.join(keys)}` changed" if keys else "it is new"

    def _rerun_what_follows(self) -> None:
        tasks, members, waiters = self._tasks, Counter[int](), defaultdict[int, list[int]](list)
        for position, task in enumerate(tasks):
            for gate in task.member_of:
                members[gate] += _mark(self._kept.get(position, 0))
            for gate in task.awaits:
                waiters[gate].append(position)
        # What has begun cannot stand if something that it now comes after has yet to succeed.
        unsettled = deque(sorted(self.reasons))
        while unsettled:
            first = unsettled.popleft()
            for position in (each for gate in tasks[first].member_of for each in waiters.pop(gate, ())):
                if position in self._awaited:
                    self._rerun(position, f"it comes after {tasks[first].label}, which has to run")
                    unsettled.append(position)
        for position, awaited in list(self._awaited.items()):
            now = sum(members[gate] for gate in tasks[position].awaits)
            if position in self._awaited and now != sum(self._members[gate] for gate in awaited):
                self._rerun(position, "what it comes after has changed")
                unsettled.append(position)
        if unsettled:
            self._rerun_what_follows()

    def _rerun(self, position: int, reason: str) -> None:
        del self._awaited[position]
        self._kept.pop(position, None)
        if reached := self._reached.get(position):
            self._reached[position] = reached._replace(saved="")
        self.reasons[position] = reason


def _identity(name: str, command: Command) -> Hashable:
    fields = (getattr(command, field) for field in _DEFINING.values())
    return name, *(frozenset(value.items()) or None if isinstance(value, dict) else value for value in fields)


def _values(each: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(each.items())


def _mark(id: int) -> int:
    """Sums of these are equal only for equal sets, so N tasks after M others are compared in N + M steps."""
    return int.from_bytes(hashlib.blake2b(b"%d" % id, digest_size=12).digest())


def _within(reached: Progress, request: Request) -> Progress:
    """The sizes reached, but no more than the task, as it is written now, could ever be given."""

    def most(growth: Growth | None) -> float:
        if growth is None or (not growth.grows and request.retries):
            return math.inf
        return (growth.max or math.inf) if growth.is_formula else growth.rungs[-1]

    return Progress(
        int(min(reached.millicpus, most(request.cpus))) if request.cpus.grows else 0,
        int(min(reached.memory, most(request.memory))),
        min(reached.time, most(request.time)),
    )
