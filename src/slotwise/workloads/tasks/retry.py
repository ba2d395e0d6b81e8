"""`retry`: makes ended tasks wait again, a part at a time, so that the service goes on meanwhile."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import msgspec

from slotwise.model.errors import InputError
from slotwise.model.reasons import Why
from slotwise.model.tasks import UNSUCCESSFUL, Growth, Progress, Request, Status
from slotwise.model.units import counted
from slotwise.scheduling.capacity import misfit
from slotwise.store.batches import PART, store_requests, stored_requests, with_descendants
from slotwise.store.database import Store
from slotwise.store.reopening import (
    StoredTask,
    change_blame,
    chosen_and_linked,
    earlier_answer,
    reopen,
    save_answer,
)
from slotwise.store.selection import REPLACED, Selection
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.outputs import superseded
from slotwise.workloads.tasks.retry_plan import RetryPlan, plan_retry


@dataclass(frozen=True, slots=True)
class Sizes:
    """New sizes for a task that failed or was cancelled. None leaves a size as it is."""

    memory: Growth | Literal["auto"] | None = None
    time: Growth | None = None

    def request(self, old: Request) -> Request:
        memory = self.memory or ("auto" if old.learn_memory else old.memory)
        return msgspec.structs.replace(
            old,
            memory=memory if isinstance(memory, Growth) else None,
            learn_memory=memory == "auto",
            time=self.time or old.time,
        )

    def progress(self, old: Progress) -> Progress:
        """Returns the task's progress with its failures forgotten, and the sizes that it had reached."""
        return Progress(
            millicpus=old.millicpus,
            # As a size reached, so that it holds against a learned guess too.
            memory=int(self.memory.rungs[0]) if isinstance(self.memory, Growth) else old.memory,
            time=0 if self.time else old.time,
            outlasted=old.outlasted,
            saved=old.saved,
        )


@dataclass(slots=True)
class Retried:
    cursor: int
    """Every new ending of the retried tasks comes after this cursor."""
    ids: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Retrier:
    """Plans and carries out retries. It takes the store's lock itself."""

    def __init__(self, dispatcher: Dispatcher, claiming: threading.Lock) -> None:
        self._dispatcher = dispatcher
        self._store, self._scheduler = dispatcher.store, dispatcher.scheduler
        self._claiming = claiming

    def retry(self, reader: Store, selection: Selection, sizes: Sizes, key: str | None = None) -> Retried:
        """Retries the tasks, planning from `reader` with no lock. A repeated `key` gets its first answer."""
        self._dispatcher.refuse_if_stood_down()
        with self._claiming, self._watching_gates() as failed_gates:
            if key and (answer := earlier_answer(self._store, key)):
                return msgspec.json.decode(answer, type=Retried)
            plans: dict[int, tuple[RetryPlan, dict[int, Request]]] = {}
            for batch, ids in _chosen(reader, selection).items():
                requests = stored_requests(reader, batch)
                tasks = list(chosen_and_linked(reader, batch, ids))
                taken = superseded(reader, batch, [task.id for task in tasks if task.status in UNSUCCESSFUL])
                plan = plan_retry(tasks, set(ids), requests, taken)
                self._check_fit(plan, requests, sizes)
                plans[batch] = plan, requests
            result = Retried(
                self._dispatcher.last_ending, warnings=_warnings([plan for plan, _ in plans.values()])
            )
            if result.warnings and not any(plan.reopened for plan, _ in plans.values()):
                raise InputError(result.warnings[0])
            # Children go first, or their supervisor might find them as they had ended.
            for batch in sorted(plans, reverse=True):
                result.ids += self._carry_out(batch, *plans[batch], sizes, failed_gates)
            result.ids.sort()
            if key:
                save_answer(self._store, key, result, self._dispatcher.clock.time())
            return result

    @contextmanager
    def _watching_gates(self) -> Iterator[set[tuple[int, int]]]:
        """Yields the gates of the tasks that end without success too late for a reader to see."""
        failed_gates = self._scheduler.gates.newly_spoiled = set[tuple[int, int]]()
        try:
            with self._store.lock:
                self._dispatcher.flush()
                self._store.commit(patient=True)
            yield failed_gates
        finally:
            with self._store.lock:
                self._scheduler.gates.newly_spoiled = None

    def _check_fit(self, plan: RetryPlan, requests: Mapping[int, Request], sizes: Sizes) -> None:
        escalation = self._scheduler.escalation
        for task in {(task.request, task.status): task for task in plan.reopened}.values():
            request = _sizes_for(task, sizes).request(requests[task.request])
            with self._store.lock:
                problem = misfit(request, escalation.least(request), escalation.pools)
            if problem:
                raise InputError(f'task {task.id} ("{request.kind}"): {problem}')

    def _carry_out(
        self,
        batch: int,
        plan: RetryPlan,
        requests: dict[int, Request],
        sizes: Sizes,
        failed_gates: set[tuple[int, int]],
    ) -> list[int]:
        """Reopens the plan's tasks and returns their ids. A crash leaves the rest for another `retry`."""
        dispatcher, store, done = self._dispatcher, self._store, list[int]()
        waiting, id_of = iter(plan.reopened), {request: id for id, request in requests.items()}
        while part := list(islice(waiting, PART)):
            with store.lock:
                with store.all_or_nothing(patient=True):
                    accepted, fails_fast = store.row(
                        "SELECT max(accepted), max(fail_fast) FROM batches WHERE id = ?", batch
                    )
                    if not accepted:  # Retention has taken it since.
                        break
                    part = list(_still_free(part, requests, batch, failed_gates))
                    wanted = [_sizes_for(task, sizes).request(requests[task.request]) for task in part]
                    new = store_requests(store, batch, (each for each in wanted if each not in id_of))
                    id_of, requests = id_of | new, requests | {id: request for request, id in new.items()}
                    part = [
                        task._replace(
                            request=id_of[request], progress=_sizes_for(task, sizes).progress(task.progress)
                        )
                        for task, request in zip(part, wanted, strict=True)
                    ]
                    reopen(store, part, dispatcher.clock.time())
                    if not done:
                        change_blame(store, plan.new_blames)
                reopened = [task.id for task in part]
                done += reopened
                if fails_fast:
                    self._scheduler.fail_fast.add(batch)
                dispatcher.release(
                    dispatcher.take_up(dispatcher.ledger.unfinished_among(reopened, batch, requests))
                )
                dispatcher.flush()
            dispatcher.clock.sleep(0)
        return done


def _chosen(reader: Store, selection: Selection) -> dict[int, list[int]]:
    """Returns, by batch, the selected tasks that did not succeed, and those that they submitted."""
    selection.check(reader)
    chosen = defaultdict[int, list[int]](list)

    def choose(selection: Selection) -> None:
        condition, parameters = replace(selection, statuses=UNSUCCESSFUL).condition()
        for id, batch in reader.rows(f"SELECT id, batch FROM tasks WHERE {condition}", *parameters):
            chosen[batch].append(id)

    choose(selection.with_descendants(reader))
    for (batch,) in list(reader.rows(REPLACED)):
        if batch in chosen:
            raise InputError(
                f"a later run of its file has replaced task {chosen[batch][0]}. "
                "Name the task by its kind, which means the latest run's."
            )
    choose(Selection(within=with_descendants(reader, parents=[id for ids in chosen.values() for id in ids])))
    return chosen


def _sizes_for(task: StoredTask, sizes: Sizes) -> Sizes:
    return Sizes() if task.status is Status.SKIPPED else sizes


def _still_free(
    tasks: list[StoredTask], requests: Mapping[int, Request], batch: int, failed_gates: set[tuple[int, int]]
) -> Iterator[StoredTask]:
    """Leaves out those that come after a task which has failed since the plan was made."""
    for task in tasks:
        if requests[task.request].allow_failed or not any(
            (batch, gate) in failed_gates for gate in task.awaits
        ):
            yield task
        else:
            failed_gates.update((batch, gate) for gate in task.member_of)


def _warnings(plans: list[RetryPlan]) -> list[str]:
    warnings = []
    if refused := [pair for plan in plans for pair in plan.refused.items()]:
        (id, why), more = refused[0], len(refused) - 1
        others = f" Nor can {more:,} more." if more else ""
        warnings.append(f"task {id} cannot run, because {why}.{others}")
    if outdated := [id for plan in plans for id in plan.outdated]:
        warnings.append(
            f"{counted(len(outdated), 'task')} with `allow_failed`, such as task {outdated[0]}, "
            "had gone ahead, and will not wait or run again. `run --resume` does run such a task again."
        )
    if held := [task.id for plan in plans for task in plan.reopened if task.priority < 1]:
        others = f" So are {len(held) - 1:,} more." if held[1:] else ""
        warnings.append(f"task {held[0]} is still {Why.HELD()}.{others}")
    return warnings
