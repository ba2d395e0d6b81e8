"""What a new run of a task file can keep, and why the rest must run.

The records of successes say what is up to date, whichever batch made it. The file's last run, while the store
has it, adds what is still running, the sizes that were reached, and what was asked for since and not done.
"""

import glob
import math
import os
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence

from slotwise.model.files import OutputRecord
from slotwise.model.recipes import DEFINING_KEYS, recipe
from slotwise.model.scripts import scripts_of
from slotwise.model.tasks import UNFINISHED, Command, Growth, Progress, Request, Status, TaskSpec
from slotwise.store.batches import Inheritance
from slotwise.store.database import Store
from slotwise.store.resume import EarlierTask, earlier_tasks, last_run
from slotwise.store.successes import (
    Output,
    Success,
    outputs_at,
    successes_below,
    successes_by_id,
    successes_of_run,
    write_output,
    write_success,
)
from slotwise.workloads.tasks.changed_files import ChangedFiles

STILL_RUNS = "it is still running, and is taken over"


class Resumption:
    """Decides which of a file's tasks must run, each known by its position. Construction blocks."""

    def __init__(self, store: Store, file: str, tasks: Sequence[TaskSpec], files: ChangedFiles) -> None:
        self.last, self.files, self._store, self._tasks = last_run(store, file), files, store, tasks
        self.reasons: dict[int, str] = {}
        """Why each task that has yet to succeed must run."""
        self.doubted: set[int] = set()
        """These tasks have a file that only a worker can check."""
        self._stale: set[int] = set()
        """These tasks' own files have changed."""
        self._still_valid: dict[int, Success] = {}
        """These tasks have succeeded or are running, and need not begin again."""
        self._gone_inputs: dict[int, list[str]] = {}
        self._reached: dict[int, Progress] = {}
        self._unmatched: list[EarlierTask] = []
        self._earlier = dict(self._matches(earlier_tasks(store, self.last.batch) if self.last else iter(())))
        self.has_failures = any(
            each.status != Status.SUCCEEDED for each in (*self._earlier.values(), *self._unmatched)
        )
        """This says whether any task of the last run did not succeed."""
        self._outputs = outputs_at(store, [claim.path for task in tasks for claim in task.claims])
        successes = self._successes(file)
        for position in range(len(tasks)):
            self._judge(position, successes.get(position))
        self._explain_the_new()
        self._rerun_what_follows()

    @property
    def succeeded(self) -> int:
        return len(self._tasks) - len(self.reasons)

    @property
    def suspects(self) -> set[int]:
        """Returns the tasks whose files call for resuming at once. Unchecked ones count if none failed."""
        return self._stale if self.has_failures else self._stale | self.doubted

    @property
    def inherited(self) -> Inheritance:
        done = {at: each.task for at, each in self._still_valid.items() if at not in self.reasons}
        kept = {at: each.id for at, each in self._earlier.items() if self._is_kept(at, each, at in done)}
        return Inheritance(kept, self._reached, done)

    def missing_inputs(self) -> list[str]:
        """Returns the inputs that have gone, of tasks that are kept all the same."""
        kept = (paths for at, paths in self._gone_inputs.items() if at not in self.reasons)
        return list(dict.fromkeys(self.files.short(path) for paths in kept for path in paths))

    def results_left(self) -> list[str]:
        """Returns the files of the last run that no task of this one has."""
        left = dict.fromkeys(path for task in self._unmatched for path in task.command.results)
        for task in self._tasks if left else ():
            for path in task.command.results:
                left.pop(path, None)
        return self.files.existing(left)

    def record_new_files(self) -> None:
        """Put on record the files that kept tasks did not declare when they ran. The caller commits."""
        for at, success in self._still_valid.items():
            task = self._tasks[at]
            for claim in task.claims if at not in self.reasons else ():
                if claim.path not in self._outputs:
                    write_output(self._store, claim, Output(success.task, OutputRecord(is_settled=True)))
            new = [each for each in task.inputs if task.command.short(each) not in success.stamps]
            looks = {task.command.short(each): self.files.look(each, success)[0] for each in new}
            if (
                stamps := {key: now for key, now in looks.items() if now and now.digest}
            ) and at not in self.reasons:
                write_success(self._store, success._replace(stamps={**success.stamps, **stamps}))

    def _is_kept(self, position: int, earlier: EarlierTask, is_done: bool) -> bool:
        """Says whether the last run's task goes on as this run's, with its id and its attempts."""
        if is_done or not _is_under_way(earlier):
            return is_done and earlier.status == Status.SUCCEEDED
        if earlier.sent is not None:
            return position in self._still_valid
        return (earlier.progress or Progress()).saved == self._reached.get(position, Progress()).saved

    def _matches(self, earlier: Iterator[EarlierTask]) -> Iterator[tuple[int, EarlierTask]]:
        """Pairs the last run's tasks with this one's: by command, name and values, then by command alone."""
        free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for position, task in enumerate(self._tasks):
            free[_identity(task.command), task.request.kind, _values(task.each)].append(position)
        unpaired = []
        for each in earlier:
            if positions := free.get((_identity(each.command), each.name, _values(each.each))):
                yield positions.popleft(), each
            else:
                unpaired.append(each)
        left = sorted(position for positions in free.values() for position in positions) if unpaired else ()
        free.clear()
        for position in left:
            free[_identity(self._tasks[position].command)].append(position)
        for each in unpaired:
            if positions := free.get(_identity(each.command)):
                yield positions.popleft(), each
            else:
                self._unmatched.append(each)

    def _successes(self, file: str) -> dict[int, Success]:
        """Pairs tasks with their latest successes: by their outputs, else by the last run, else in order."""
        of_run, found = successes_of_run(self._store, file), {}
        makers = successes_by_id(
            self._store, {each.made_by for each in self._outputs.values() if each.made_by}
        )
        for at, task in enumerate(self._tasks):
            own = of_run.pop(self._earlier[at].id, None) if at in self._earlier else None
            made = (makers.get(self._outputs.get(claim.path, Output()).made_by or 0) for claim in task.claims)
            alike = [each for each in made if each and each[1:3] == _identity(task.command)]
            if success := max(alike, default=own):
                found[at] = success
        free: defaultdict[Hashable, deque[Success]] = defaultdict(deque)
        for success in of_run.values():
            free[success.recipe, success.workdir].append(success)
        for at, task in enumerate(self._tasks) if free else ():
            was_left = at in self._earlier and self._earlier[at].status != Status.SUCCEEDED
            if at not in found and not was_left and (left := free.get(_identity(task.command))):
                found[at] = left.popleft()
        return found

    def _judge(self, position: int, success: Success | None) -> None:
        task, earlier = self._tasks[position], self._earlier.get(position)
        if earlier:
            self._note_progress(position, earlier)
            # It was asked for again since it succeeded, and that run has yet to be done.
            if earlier.status != Status.SUCCEEDED and not (
                success and self._survives_last_run(success, position)
            ):
                self.reasons[position], success = _why_not_done(earlier), earlier.under_way()
        if success is None:
            self.reasons.setdefault(position, "")
            return
        unseen_before = self.files.unseen_looks
        if change := self._change(position, success):
            self.reasons[position] = change
            self._stale.add(position)
        elif success.basis != task.basis:
            self.reasons[position] = "what it comes after has changed"
        else:
            self._still_valid[position] = success
        if self.files.unseen_looks > unseen_before:
            self.doubted.add(position)

    def _survives_last_run(self, success: Success, position: int) -> bool:
        """Says whether the success may stand although the last run did not finish the task."""
        earlier, gone = self._earlier[position], list[str]()
        if earlier.status == Status.FAILED:
            self.files.of_inputs(self._tasks[position].inputs, success, gone)
        # One that was skipped runs if what it comes after does, and one whose inputs are gone cannot run.
        return success.task > earlier.id or earlier.status == Status.SKIPPED or bool(gone)

    def _change(self, position: int, success: Success) -> str:
        task, files, gone = self._tasks[position], self.files, list[str]()
        changes = [files.of_inputs((*task.inputs, *scripts_of(task.command)), success, gone)]
        if position not in self.reasons and task.command.results:
            is_log = task.command.stderr and task.command.streams[-1] not in task.command.results
            paths = [
                each.path for each in task.claims if not (is_log and each.path == task.command.streams[-1])
            ]
            outputs = {path: self._outputs[path] for path in paths if path in self._outputs}
            changes += (
                f"output {files.short(path)} was last made by another task"
                for path, output in outputs.items()
                if output.made_by != success.task
            )
            is_settled = all(output.record.is_settled for output in outputs.values())
            changes.append(
                files.of_results(map(glob.escape, task.command.results), success, allows_edits=is_settled)
            )
        for child in successes_below(self._store, success.task) if task.request.supervisor else ():
            full = {key: os.path.join(glob.escape(child.workdir), key) for key in child.stamps}
            results = [full.pop(key) for key in child.results if key in full]
            changes.append(files.of_inputs(full.values(), child, gone))
            # A supervisor with results of its own may have cleared away those of its tasks.
            changes.append(
                "" if task.command.results else files.of_results(results, child, allows_edits=True)
            )
        if gone:
            self._gone_inputs[position] = gone
            stale = (
                path for path, each in outputs_at(self._store, gone).items() if not each.record.is_settled
            )
            changes += (f"input {files.short(path)} is out of date, and was moved aside" for path in stale)
        return next(filter(None, changes), "")

    def _note_progress(self, position: int, earlier: EarlierTask) -> None:
        request, progress = self._tasks[position].request, earlier.progress or Progress()
        may_go_on = earlier.status != Status.SUCCEEDED and earlier.basis == self._tasks[position].basis
        saved = progress.saved if request.restartable and may_go_on else ""
        if saved or any(progress[:3]):
            self._reached[position] = _within(progress, request)._replace(saved=saved)

    def _explain_the_new(self) -> None:
        before = {(task.name, _values(task.each)): task.command for task in self._unmatched}
        # A row whose first value stays is the same sample, with other values.
        before |= {(task.name, _values(task.each)[:1]): task.command for task in self._unmatched}
        for position in [position for position, reason in self.reasons.items() if not reason]:
            task = self._tasks[position]
            name, values = task.request.kind, _values(task.each)
            old = before.get((name, values)) or before.get((name, values[:1])) or task.command
            keys = [
                key
                for key, field in DEFINING_KEYS.items()
                if getattr(old, field) != getattr(task.command, field)
            ]
            taken = [each.path for each in task.claims if self._outputs.get(each.path, Output()).made_by]
            new = (
                f"output {self.files.short(taken[0])} was last made by another task" if taken else "it is new"
            )
            self.reasons[position] = f"its `{'` and `'.join(keys)}` changed" if keys else new

    def _rerun_what_follows(self) -> None:
        tasks, ended, waiters = self._tasks, dict[int, float](), defaultdict[int, list[int]](list)
        for position, task in enumerate(tasks):
            for gate in task.member_of if position not in self.reasons else ():
                ended[gate] = max(ended.get(gate, 0), self._still_valid[position].ended)
            for gate in task.awaits:
                waiters[gate].append(position)
        for position, success in list(self._still_valid.items()):
            if any(ended.get(gate, 0) > success.began for gate in tasks[position].awaits):
                self._rerun(position, "a task that it comes after has run since")
        # What has begun cannot stand if something that it comes after has yet to succeed.
        unsettled = deque(sorted(self.reasons))
        while unsettled:
            first = unsettled.popleft()
            for position in (each for gate in tasks[first].member_of for each in waiters.pop(gate, ())):
                if reached := self._reached.get(position):
                    self._reached[position] = reached._replace(saved="")
                if position in self._still_valid:
                    self._rerun(position, f"it comes after {tasks[first].label}, which has to run")
                    unsettled.append(position)

    def _rerun(self, position: int, reason: str) -> None:
        del self._still_valid[position]
        self.reasons[position] = reason


def _identity(command: Command) -> tuple[bytes, str]:
    return recipe(command), command.workdir


def _values(each: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(each.items())


def _is_under_way(earlier: EarlierTask) -> bool:
    return earlier.status in UNFINISHED and not earlier.is_cancelled


def _why_not_done(earlier: EarlierTask) -> str:
    if _is_under_way(earlier):
        return "it had not started" if earlier.sent is None else STILL_RUNS
    ending = "cancelled" if earlier.status in UNFINISHED else earlier.status
    return "it failed" if ending == Status.FAILED else f"it was {ending}"


def _within(reached: Progress, request: Request) -> Progress:
    """Returns the sizes reached, but no more than the task, as it is written now, could ever be given."""

    def most(growth: Growth | None) -> float:
        if growth is None or (not growth.grows and request.retries):
            return math.inf
        return (growth.max or math.inf) if growth.is_formula else growth.rungs[-1]

    return Progress(
        int(min(reached.millicpus, most(request.cpus))) if request.cpus.grows else 0,
        int(min(reached.memory, most(request.memory))),
        min(reached.time, most(request.time)),
    )
