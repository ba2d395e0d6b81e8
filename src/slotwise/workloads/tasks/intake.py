"""Takes in, cancels and reorders tasks, a part at a time, so that the service goes on meanwhile."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice

from slotwise.model.errors import FullDiskError, InputError
from slotwise.model.reasons import in_words
from slotwise.model.resources import Resources
from slotwise.model.tasks import Request, Submission
from slotwise.scheduling.capacity import misfit
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.escalation import Escalation
from slotwise.store.batches import (
    PART,
    BatchWriter,
    Inheritance,
    Origin,
    delete_batch,
    mark_cancelled,
    repeated_batch,
    with_descendants,
)
from slotwise.store.database import StoreError
from slotwise.store.selection import Selection
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.outputs import check_outputs, take_over
from slotwise.workloads.tasks.retry import Retrier

_MOST_MISFITS_NAMED = 10  # A screenful.


def misfits(submission: Submission, escalation: Escalation) -> Iterator[tuple[Request, str]]:
    """Yields each request that no pool can ever hold, with a message that gives the numbers."""
    for request in dict.fromkeys(task.request for task in submission.tasks):
        if problem := misfit(request, escalation.least(request), escalation.pools):
            source = f"{submission.source}, " if submission.source else ""
            yield request, f'{source}task "{request.kind}": {problem}'


def check_fit(submission: Submission, escalation: Escalation) -> None:
    if problems := [problem for _, problem in islice(misfits(submission, escalation), _MOST_MISFITS_NAMED)]:
        raise InputError("\n".join(problems))


class Intake:
    """Carries out users' requests to change tasks. It takes the store's lock itself."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self.objects = dispatcher, dispatcher.objects
        self._claiming = threading.Lock()
        """Held while tasks that have files are taken in or retried, so that each finds those before it."""
        self.retry = Retrier(dispatcher, self._claiming).retry
        self._store, self._scheduler = dispatcher.store, dispatcher.scheduler
        self._arriving: set[str | None] = set()
        self._entering: set[range] = set()
        """The ids of batches that the store may have and the scheduler does not have yet."""
        self._arrived = threading.Condition(self._store.lock)

    def submit(
        self, submission: Submission, origin: Origin, warn: Callable[[str], None] = lambda text: None
    ) -> int:
        """Store a batch, all or nothing, and return its id; or the id that it already has."""
        self._dispatcher.refuse_if_stood_down()
        check_outputs(submission, self._dispatcher.folder)
        has_files = any(task.claims or task.inputs for task in submission.tasks)
        with self._only_one(origin.key), self._claiming if has_files else nullcontext():
            with self._store.lock:
                if (batch := repeated_batch(self._store, origin)) is not None:
                    return batch
                check_fit(submission, self._scheduler.escalation)
                self._check_room_beside_supervisors(submission, origin.parent)
            submission, displaced = take_over(self._store, submission, origin.parent, Inheritance())
            writer = BatchWriter(self._store, submission, self._dispatcher.clock.time(), Inheritance())
            try:
                self._write(writer, submission, origin, displaced)
                self._displace(displaced)
                self._enter(submission, writer.batch, writer.first_id, origin.parent)
            finally:
                with self._store.lock:
                    self._entering.discard(writer.ids)
            if displaced:
                (id, why), more = next(iter(displaced.items())), len(displaced) - 1
                warn(f"task {id} is cancelled, because {why}." + (f" So are {more:,} more." if more else ""))
            return writer.batch

    def add_object(self, data: bytes) -> None:
        dispatcher = self._dispatcher
        try:
            dispatcher.disk.check_room_for(len(data), is_file=True)
        except FullDiskError:
            # The caller tries again, and may then find room.
            dispatcher.objects.hurry()
            raise
        dispatcher.objects.add(data)

    def cancel(self, ids: Sequence[int], reason: str) -> int:
        """Cancel unfinished tasks and all that they submitted. Returns how many there were."""
        store = self._store
        with store.lock:
            entries = self._entries(ids)
            if supervisors := [entry.id for entry in entries if entry.request.supervisor]:
                below = Selection(within=with_descendants(store, parents=supervisors))
                entries += self._entries(below.ids(store, "finished IS NULL"))
            # Running ones go last, or the room that they free would start the waiting ones.
            entries = sorted(dict.fromkeys(entries), key=lambda entry: entry.worker is not None)
            for entry in entries:
                entry.cancelled = entry.cancelled or reason
        self._in_parts(entries, lambda part: self._dispatcher.cancel(part, reason))
        try:
            store.commit(patient=True)
        except StoreError as error:
            # They may be what fills the disk, so they are ended all the same.
            raise StoreError(
                f"the tasks are being ended, but a restart would forget that: {error}"
            ) from error
        return len(entries)

    def withdraw(self, ids: Sequence[int], reason: str) -> list[int]:
        """Cancel those that have never been on a worker, and so will never run. Returns them."""
        withdrawn: list[int] = []

        def withdraw_part(part: list[Entry]) -> None:
            unstarted = [
                each for each in part if self._scheduler.has(each) and not (each.worker or each.attempts)
            ]
            self._dispatcher.cancel(unstarted, reason)
            withdrawn.extend(entry.id for entry in unstarted)

        self._in_parts(self._entries(ids), withdraw_part)
        self._store.commit(patient=True)
        return withdrawn

    def prioritise(self, ids: Sequence[int], priority: int) -> int:
        """Change the priority of those that have not started. Returns how many there were."""
        dispatcher, counts = self._dispatcher, list[int]()

        def prioritise_part(part: list[Entry]) -> None:
            now = dispatcher.clock.time()
            # One that started just as it was held must not keep that hold for its retry.
            waiting = [
                entry
                for entry in part
                if (entry.started is None or entry.priority < 1) and self._scheduler.has(entry)
            ]
            for entry in waiting:
                self._scheduler.prioritise(entry, priority, now)
                dispatcher.ledger.prioritised(entry, now)
            dispatcher.release(waiting)
            counts.append(len(waiting))

        self._store.commit(patient=True)
        self._in_parts(self._entries(ids), prioritise_part)
        self._store.commit(patient=True)
        return sum(counts)

    def give_up_waiting(self) -> None:
        """For the end of a replay: cancel all that waits for a worker, and say what stood in its way."""
        dispatcher = self._dispatcher
        with self._store.lock:
            for queue in list(self._scheduler.queues):
                outlook = dispatcher.outlooks.get(queue) or dispatcher.outlooks.get(queue.similar)
                obstacles = f" ({in_words(outlook.obstacles)})" if outlook and outlook.obstacles else ""
                dispatcher.cancel(list(queue.entries.values()), f"no worker ever came for it{obstacles}")
            dispatcher.flush()

    def _entries(self, ids: Sequence[int]) -> list[Entry]:
        with self._arrived:
            self._arrived.wait_for(lambda: not any(id in each for each in self._entering for id in ids))
            return [entry for id in ids if (entry := self._scheduler.tasks.get(id))]

    def _in_parts(self, entries: list[Entry], step: Callable[[list[Entry]], None]) -> None:
        """Take the step for a part at a time, under the lock, and commit each before the next."""
        for start in range(0, len(entries), PART):
            with self._store.lock:
                step(entries[start : start + PART])
                self._dispatcher.flush()
            self._dispatcher.clock.sleep(0)

    @contextmanager
    def _only_one(self, key: str | None) -> Iterator[None]:
        """Makes a repeated submission wait while the first with its key is being written."""
        with self._arrived:
            self._arrived.wait_for(lambda: key is None or key not in self._arriving)
            self._arriving.add(key)
        try:
            yield
        finally:
            with self._arrived:
                self._arriving.discard(key)
                self._arrived.notify_all()

    def _check_room_beside_supervisors(self, submission: Submission, parent: int | None) -> None:
        """Refuses a task that fits only in its own supervisors' room, since they would wait for ever."""
        escalation, supervisors = self._scheduler.escalation, self._scheduler.placement.supervisors
        hosts: dict[str, dict[str, Resources]] = {}
        for worker, room in map(supervisors.placed.__getitem__, supervisors.above(parent)):
            rooms = hosts.setdefault(worker.pool, {})
            rooms[worker.id] = rooms.get(worker.id, worker.size).minus(room)
        if not hosts:
            return
        left = [(name, room) for name, rooms in hosts.items() for room in rooms.values()]
        left += [
            (name, pool.size)
            for name, pool in escalation.pools.items()
            if pool.max_workers > len(hosts.get(name, ()))
        ]
        for request in dict.fromkeys(task.request for task in submission.tasks):
            need, allowed = escalation.least(request), request.pools or escalation.pools
            if not any(name in allowed and room.holds(need) for name, room in left):
                raise InputError(
                    f'task "{request.kind}": asks for {need}, '
                    "which fits only where its own supervisor runs.\n"
                    "Lower its or the supervisor's `cpus` or `memory`, or raise `max_workers`."
                )

    def _write(
        self, writer: BatchWriter, submission: Submission, origin: Origin, displaced: Mapping[int, str]
    ) -> None:
        store = self._store
        self._dispatcher.disk.check_room_for(sum(map(len, submission.pickles)))
        with store.all_or_nothing(patient=True):
            if submission.environment and store.path:
                origin = replace(
                    origin, environment=self._dispatcher.objects.add_environment(submission.environment)
                )
            (writer.write_whole if writer.is_small else writer.begin)(origin)
            self._entering.add(writer.ids)
            # Before the batch is accepted, so that no crash leaves a path with two owners.
            mark_cancelled(store, displaced)
        if writer.is_small:
            return
        try:
            for step in writer.steps():
                with store.all_or_nothing(patient=True):
                    step()
        except StoreError:
            with suppress(StoreError):
                list(delete_batch(store, writer.batch))
            raise

    def _displace(self, reasons: Mapping[int, str]) -> None:
        with self._store.lock:
            for entry in self._entries(list(reasons)):
                entry.cancelled = entry.cancelled or reasons[entry.id]
        if reasons:
            with suppress(StoreError):  # The marks have been committed.
                self.cancel(list(reasons), "a later task replaced its supervisor")

    def _enter(self, submission: Submission, batch: int, first_id: int, parent: int | None) -> None:
        dispatcher, scheduler, tasks = self._dispatcher, self._scheduler, submission.tasks
        entries = [
            Entry(id, task.request, task.priority, batch, parent, task.member_of, input_size=task.input_size)
            for id, task in enumerate(tasks, first_id)
        ]

        def add(part: list[Entry]) -> None:
            if submission.fail_fast:
                scheduler.fail_fast.add(batch)
            scheduler.add(part)
            dispatcher.unmeasured.update(entry.id for entry in part if tasks[entry.id - first_id].inputs)

        def link(part: list[Entry]) -> None:
            for entry in part:
                scheduler.gates.wait(entry, tasks[entry.id - first_id].awaits)

        # Nothing is released before all are linked, and the most urgent go first.
        self._in_parts(entries, add)
        self._in_parts([entry for entry in entries if tasks[entry.id - first_id].awaits], link)
        self._in_parts(sorted(entries, key=lambda entry: -entry.priority), dispatcher.release)
