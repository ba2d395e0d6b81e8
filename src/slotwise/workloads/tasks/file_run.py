"""One run of a task file: it replaces the file's last run, and is over when its tasks have ended."""

import os

from slotwise.config.settings import Settings
from slotwise.model.environments import INHERITED, checksums
from slotwise.model.tasks import Submission, unfinished
from slotwise.scheduling.capacity import PoolLimit
from slotwise.scheduling.escalation import Escalation
from slotwise.scheduling.sizing import Sizer
from slotwise.store.batches import (
    BatchWriter,
    Inheritance,
    Origin,
    mark_cancelled,
    tally,
    with_descendants,
)
from slotwise.store.resume import last_run, left_waiting, mark_ended, replace_last_run
from slotwise.store.successes import release_successes, successes_of_run
from slotwise.workloads.tasks.agents import Agents
from slotwise.workloads.tasks.changed_files import Seen
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.intake import check_fit
from slotwise.workloads.tasks.lifetimes import declared_size
from slotwise.workloads.tasks.outputs import take_over
from slotwise.workloads.tasks.resume import Resumption


def check_fit_of_settings(submission: Submission, settings: Settings) -> None:
    """Raises InputError if no configured pool can hold one of the tasks. It needs no controller."""
    pools = settings.task_pools.items()
    limits = {name: PoolLimit(declared_size(pool), pool.peak_workers, pool.price) for name, pool in pools}
    check_fit(submission, Escalation(settings.scheduler, limits, Sizer()))


class FileRun:
    def __init__(
        self,
        dispatcher: Dispatcher,
        agents: Agents,
        submission: Submission,
        file: str,
        resumed: Resumption | None,
        settings: Settings,
        is_probe: bool,
    ) -> None:
        """Store the file's tasks in place of its last run's. While a probe runs, all other tasks wait."""
        self._dispatcher, self._store, self._file = dispatcher, dispatcher.store, file
        self.batch = self._store_tasks(submission, resumed, is_probe)
        self._replaced: list[int] | None = None
        _take_over_local_workers(dispatcher, agents, settings)
        # A task must not start beside its own earlier self.
        dispatcher.paused, dispatcher.only_batch = True, self.batch if is_probe else None

    def _store_tasks(self, submission: Submission, resumed: Resumption | None, is_probe: bool) -> int:
        store, now, last = self._store, self._dispatcher.clock.time(), last_run(self._store, self._file)
        inherited = resumed.inherited if resumed else Inheritance()
        kept, cancelled = set(inherited.kept.values()), dict[int, str]()
        if not is_probe:
            # They may write files that they do not declare, and so undo this run's work.
            why = "its run was cut off, and another began; take it up with --resume"
            cancelled = dict.fromkeys(left_waiting(store, self._file), why)
            submission, displaced = take_over(store, submission, None, inherited)
            cancelled |= displaced
        writer = BatchWriter(store, submission, now, inherited)
        with store.all_or_nothing():
            mark_cancelled(store, cancelled)
            writer.write_whole(Origin(run_file=self._file))
            for task in writer.done:
                self._dispatcher.ledger.kept(task, now)
            if last:
                replace_last_run(store, last, kept)
            if resumed:
                resumed.record_new_files()
            release_successes(store, self._file, set(inherited.done.values()))
        return writer.batch

    def seen(self) -> Seen:
        """Returns what the tasks of `ChangedFiles.probe` found."""
        probes = successes_of_run(self._store, self._file).values()
        return {
            (each.pool or "", pattern): stamp for each in probes for pattern, stamp in each.stamps.items()
        }

    def advance(self) -> bool:
        """Do what is due, and say whether every task has ended."""
        dispatcher, scheduler = self._dispatcher, self._dispatcher.scheduler
        with self._store.lock:
            if self._replaced is None:
                self._replaced = [entry.id for entry in scheduler.tasks.values() if entry.cancelled]
            if dispatcher.paused and not any(id in scheduler.tasks for id in self._replaced):
                dispatcher.paused = False
            scheduler.fail_misfits()
            dispatcher.flush()
            if scheduler.tasks and unfinished(self.counts()):
                return False
            # The running tasks of other batches are seen to their end; their waiting ones stay in the store.
            dispatcher.paused = True
            return bool(dispatcher.only_batch or not scheduler.fleet.running) and not self._store.problem

    def counts(self) -> dict[str, int]:
        """Counts the file's tasks, and all that they submitted, by status."""
        return tally(self._store, with_descendants(self._store, [self.batch]))

    def unfinished_ids(self) -> list[int]:
        with self._store.lock:
            batches = set(with_descendants(self._store, [self.batch]))
            return [entry.id for entry in self._dispatcher.scheduler.tasks.values() if entry.batch in batches]

    def mark_ended(self) -> None:
        mark_ended(self._store, self.batch)


def _take_over_local_workers(dispatcher: Dispatcher, agents: Agents, settings: Settings) -> None:
    """Gives this run's environment and size to the local workers that an interrupted run left."""
    roster = dispatcher.roster
    for name, pool in settings.pools.items():
        for member in roster.pools[name].by_job.values() if pool.traits.is_on_this_machine else ():
            agents.environments[member.id] = dict(os.environb) | {
                INHERITED.encode(): checksums(os.environ).encode()
            }
            size = member.size._replace(
                millicpus=pool.size.millicpus, memory=pool.memory or member.size.memory
            )
            if size.holds(member.size):
                roster.note_size(member, size)
