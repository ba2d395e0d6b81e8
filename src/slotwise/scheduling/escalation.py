"""What each attempt is given, and what follows a failed one. The cause decides."""

import math
import signal
from dataclasses import dataclass, replace

from slotwise.config.settings import SchedulerSettings
from slotwise.model.resources import Resources
from slotwise.model.snapshots import FRESH_SHARE
from slotwise.model.tasks import Cause, Growth, Outcome, Progress, Request
from slotwise.model.units import MB, counted, format_duration, format_size
from slotwise.scheduling.capacity import Pools, ceiling, open_to, rounded_up, with_amount
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.sizing import Sizer

_CRASHES_BEFORE_RUNNING_ALONE = 2  # One may be chance.
_LEARNED_GROWTH = Growth((0,), times=1.1)  # Few steps to report, and little memory held in vain.
_ROOM_FOR_A_KNOWN_KIND, _ROOM_FOR_A_NEW_KIND = 1.1, 2
"""The room kept for a task, as a multiple of its guess. In replays, more cost more than it saved."""
_SIGNALS = {each.value: each.name for each in signal.Signals}
LONGEST_OVERLOAD_DELAY = 60  # Seconds. The limit begins to rise again after as long.


@dataclass(frozen=True, slots=True)
class Verdict:
    progress: Progress
    retry: bool
    reason: str
    delay: float = 0


def cause_of(exit_status: int | None, settings: SchedulerSettings) -> Cause | None:
    """Returns what an exit status says, where neither the agent nor the provider knows better."""
    if exit_status == 0:
        return None
    if exit_status in settings.memory_statuses:
        return Cause.MEMORY
    if exit_status in settings.time_statuses:
        return Cause.TIME
    return Cause.OVERLOAD if exit_status in settings.overload_statuses else Cause.EXIT


def _exit(outcome: Outcome) -> str:
    """Describes how an attempt exited. A shell gives 128 + N for a death by signal N."""
    if outcome.raised:
        return f"raised {outcome.raised}"
    if not (status := outcome.exit_status):
        return "did not start" if status is None else "exited with status 0, but left no whole result"
    name = _SIGNALS.get(status - 128)
    return f"exited with status {status}" + (f" ({name})" if name else "")


def _advice(outcome: Outcome) -> str:
    if outcome.is_self_limited:
        return ". If it caps its own memory, as `java -Xmx` does, take the cap from $SLOTWISE_MEMORY_MB"
    if outcome.exit_status == 128 + signal.SIGPIPE:
        return (
            ". A reader such as `head` closed a pipe early, which `pipefail` counts as a failure; "
            "if that is meant, begin the command with `set +o pipefail;`"
        )
    return ""


def declared_memory(request: Request) -> int | None:
    return int(request.memory.rungs[0]) if request.memory else None


@dataclass(slots=True)
class Escalation:
    settings: SchedulerSettings
    pools: Pools
    sizer: Sizer

    def learns(self, request: Request) -> bool:
        return request.learn_memory or self.settings.memory == "auto"

    def growth(self, request: Request) -> Growth | None:
        """Returns the sizes through which a task's memory may rise while it runs."""
        if self.learns(request):
            return _LEARNED_GROWTH if self.settings.grow_in_place else None
        climbs = self.settings.grow_in_place is True and request.memory and request.memory.grows
        return request.memory if climbs else None

    def runs_alone(self, progress: Progress) -> bool:
        return progress.crashes >= max(1, min(_CRASHES_BEFORE_RUNNING_ALONE, self.settings.max_lost))

    def allocation(self, request: Request, progress: Progress, input_size: int | None) -> Resources:
        """Returns what the task's next attempt would be given now."""
        learns = self.learns(request)
        need = Resources(
            int(request.cpus.rungs[0]),
            None if learns else declared_memory(request),
            request.gpus,
            request.gpu_type,
            request.time.rungs[0] if request.time else None,
        )
        if learns and not progress.memory and (most := self._ceiling(request, need, "memory")):
            guess = self.sizer.guess(request.kind, declared_memory(request), input_size, int(most))
            # Memory that is free anyway is left for any task to grow into or, if none may, handed out.
            least = 0 if self.settings.grow_in_place else self._free_share(request, need)
            need = need._replace(memory=max(guess, least))
        elif learns and not progress.memory:
            # No pool counts memory, so there is nothing to save by guessing.
            need = need._replace(memory=declared_memory(request))
        for resource in ("memory", "time", "millicpus"):
            reached, first = getattr(progress, resource), getattr(need, resource)
            if reached and (first is not None or (learns and resource == "memory")):
                # The pools may have shrunk since the size was reached.
                reached = min(reached, self._ceiling(request, need, resource) or reached)
                need = with_amount(need, resource, max(reached, first or 0))
        return need

    def room(self, request: Request, progress: Progress, given: Resources) -> Resources:
        """Returns what a worker must have free to take the task."""
        memory = self._memory_to_grow_into(request, progress, given)
        return given._replace(memory=memory, time=self.time_needed(request, progress, given))

    def least(self, request: Request) -> Resources:
        """Returns what some pool must be able to hold for the task to be accepted."""
        given = self.allocation(request, Progress(), None)
        return given._replace(time=self.time_needed(request, Progress(), given))

    def is_cut_short(self, entry: Entry, given: Resources) -> bool:
        """Returns whether a restartable task was given less than its own limit, by its worker's end."""
        own = max(entry.progress.time, entry.request.time.rungs[0]) if entry.request.time else math.inf
        return given.time is not None and given.time < own

    def time_needed(self, request: Request, progress: Progress, given: Resources) -> float | None:
        """Returns how long a worker must have left to take the task, or None if only its kind can say."""
        if request.restartable:
            # Half of a life, as for a new kind: less would spend its attempts on starting and saving.
            lives = [size.time for size in self._fitting(request, given) if size.time is not None]
            return min(given.time or math.inf, min(lives) / 2) + request.grace if lives else given.time
        if given.time is None and progress.outlasted:
            # Its run time is unknown, so it gets a fresh worker, of a pool that gives it twice as long.
            fresh = (FRESH_SHARE * size.time for size in self._fitting(request, given) if size.time)
            wanted = min(2 * progress.outlasted, self._longest_life(request, given))
            return min((life for life in fresh if life >= wanted), default=wanted)
        return given.time

    def _longest_life(self, request: Request, given: Resources) -> float:
        return FRESH_SHARE * (self._ceiling(request, given, "time") or math.inf)

    def _memory_to_grow_into(self, request: Request, progress: Progress, given: Resources) -> int | None:
        """Returns a guess plus a margin, into which any task on the same worker may grow."""
        if not (given.memory and self.learns(request) and self.settings.grow_in_place):
            return given.memory
        is_known = progress.memory or self.sizer.knows(request.kind)
        wanted = given.memory * (_ROOM_FOR_A_KNOWN_KIND if is_known else _ROOM_FOR_A_NEW_KIND)
        # It never takes a larger worker, or more than its declared size would.
        bounds = [size.memory for size in self._fitting(request, given)] + [declared_memory(request)]
        return max(given.memory, min([int(wanted), *filter(None, bounds)]))

    def _free_share(self, request: Request, need: Resources) -> int:
        """Returns the memory that comes with a task's CPUs on any worker, up to its declared size."""
        sizes = [size for size in self._fitting(request, need) if size.memory]
        share = min(((size.memory or 0) * need.millicpus // size.millicpus for size in sizes), default=0)
        return min(share // MB * MB, declared_memory(request) or share)

    def _fitting(self, request: Request, need: Resources) -> list[Resources]:
        return [
            size for size in open_to(request, self.pools).values() if size.holds(need._replace(time=None))
        ]

    def judge(self, entry: Entry, given: Resources, outcome: Outcome) -> Verdict:
        """Decides whether a failed attempt is followed by another, and with what."""
        progress = entry.progress
        if entry.request.restartable and (outcome.cause is Cause.TIME or outcome.outlasted):
            return self._after_restartable_stopped(entry, given, outcome)
        if outcome.outlasted and given.time is None:
            return self._after_outlasting(entry.request, progress, given, outcome.outlasted)
        if outcome.cause is Cause.LOST:
            return self._after_loss(progress, outcome)
        if outcome.gave_way:
            # Growing raised its reservation, so this cannot go on for ever.
            size = format_size(progress.memory)
            return Verdict(progress, True, f"gave way to a task with more work to lose; retrying with {size}")
        if outcome.cause is Cause.OVERLOAD:
            progress = progress._replace(overloads=progress.overloads + 1)
            if progress.overloads > self.settings.max_overloads:
                times = counted(progress.overloads, "time")
                return Verdict(progress, False, f"reported overload {times}; raise `scheduler.max_overloads`")
            delay = min(LONGEST_OVERLOAD_DELAY, 1.5 ** min(progress.overloads - 1, 20))
            return Verdict(progress, True, f"reported overload (exit {outcome.exit_status})", delay)
        if self.learns(entry.request) and (verdict := self._after_guess(entry, given, outcome)):
            return verdict
        verdict = self._after_counted_failure(entry.request, progress, given, outcome)
        return verdict if verdict.retry else replace(verdict, reason=verdict.reason + _advice(outcome))

    def _after_restartable_stopped(self, entry: Entry, given: Resources, outcome: Outcome) -> Verdict:
        request, progress = entry.request, entry.progress._replace(restarts=entry.progress.restarts + 1)
        what = "was stopped ahead of its worker's end"
        used_its_time = (outcome.run_time or 0) >= (given.time or math.inf)
        if not (outcome.outlasted or (used_its_time and self.is_cut_short(entry, given))):
            what = "ran out of time" + (f" at {format_duration(given.time or 0)}" if used_its_time else "")
            progress = progress._replace(failures=progress.failures + 1)
            if request.retries and progress.failures > request.retries.after(outcome.exit_status):
                return Verdict(progress, False, f"{what}, and its `retries` are used up")
            if used_its_time and given.time and request.time and request.time.grows:
                progress = progress._replace(time=request.time.above(given.time, None) or given.time)
        if progress.restarts > self.settings.max_restarts:
            restarts = counted(progress.restarts - 1, "restart")
            return Verdict(progress, False, f"{what}, after {restarts}; raise `scheduler.max_restarts`")
        return Verdict(progress, True, f"{what}; restarting from what it saved")

    def _after_outlasting(
        self, request: Request, progress: Progress, given: Resources, ran: float
    ) -> Verdict:
        outlasted = max(progress.outlasted, rounded_up(math.ceil(ran)) or 0)
        progress = progress._replace(losses=progress.losses + 1, outlasted=outlasted)
        what = f"was cut off after {format_duration(ran)} by the end of its worker's `lifetime`"
        if ran >= self._longest_life(request, given):
            fix = "add a pool with a longer one, or make the task `restartable`"
            return Verdict(progress, False, f"{what}, and no pool gives much more; {fix}")
        if progress.losses > self.settings.max_lost:
            return Verdict(progress, False, f"{what}; give it a `time`, or raise `scheduler.max_lost`")
        left = format_duration(self.time_needed(request, progress, given) or 0)
        return Verdict(progress, True, f"{what}; retrying on a worker with {left} left")

    def _after_loss(self, progress: Progress, outcome: Outcome) -> Verdict:
        # The worker's death says nothing about the task's size.
        was_alone = self.runs_alone(progress)
        progress = progress._replace(losses=progress.losses + 1, crashes=progress.crashes + outcome.crashed)
        # A crash is held against a task only when it had no neighbour that could be to blame.
        if progress.losses > self.settings.max_lost and (was_alone or not outcome.crashed):
            how = ", the last with nothing else on it" if was_alone else ""
            lost = counted(progress.losses, "worker")
            return Verdict(progress, False, f"lost {lost}{how}; raise `scheduler.max_lost` to try more often")
        alone = "; it runs alone from now on" if self.runs_alone(progress) else ""
        return Verdict(progress, True, f"lost its worker{alone}")

    def _after_guess(self, entry: Entry, given: Resources, outcome: Outcome) -> Verdict | None:
        """Returns a free retry, if the failure may be the fault of a learned size."""
        request, progress = entry.request, entry.progress._replace(guesses=entry.progress.guesses + 1)
        most, declared = self._ceiling(request, given, "memory"), declared_memory(request)
        if most is None or given.memory is None or given.memory >= most:
            return None
        if outcome.cause is Cause.MEMORY:
            memory = self.sizer.retry(
                request.kind, declared, entry.input_size, given.memory, progress.guesses, int(most)
            )
        elif declared is not None and given.memory < declared:
            # A program short of memory can fail in any way.
            memory = min(declared, int(most))
        else:
            return None
        reason = f"failed with a learned {format_size(given.memory)}; retrying with {format_size(memory)}"
        return Verdict(progress._replace(memory=memory), True, reason)

    def _after_counted_failure(
        self, request: Request, progress: Progress, given: Resources, outcome: Outcome
    ) -> Verdict:
        progress = progress._replace(failures=progress.failures + 1)
        resource = outcome.cause.value if outcome.cause in (Cause.MEMORY, Cause.TIME) else ""
        size = getattr(given, resource) if resource else None
        growth = (getattr(request, resource) or Growth((size,))) if size else None
        show = format_size if resource == "memory" else format_duration
        what = f"ran out of {resource}" if resource else _exit(outcome)
        what += f" at {show(size)}" if size else ""

        most = self._ceiling(request, given, resource) if size else None
        if size and most is not None and size >= most:
            return Verdict(progress, False, f"{what}, all that the largest worker has; add a larger pool")
        if request.retries is None and not (growth and growth.grows):
            fix = f"; raise `{resource}`, or list several sizes" if size else ""
            return Verdict(progress, False, what + fix)
        if request.retries and progress.failures > request.retries.after(outcome.exit_status):
            return Verdict(progress, False, f"{what}, and its `retries` are used up")
        if not (growth and size):
            return Verdict(progress, True, what, request.retry_delay)

        larger = growth.above(size, most)
        if larger is None:
            return Verdict(progress, False, f"{what}, the most that its `{resource}` allows")
        progress = (
            progress._replace(memory=int(larger)) if resource == "memory" else progress._replace(time=larger)
        )
        if request.cpus.grows:
            most_cpus = self._ceiling(request, with_amount(given, resource, larger), "millicpus")
            millicpus = request.cpus.above(given.millicpus, most_cpus) or given.millicpus
            progress = progress._replace(millicpus=int(millicpus))
        return Verdict(progress, True, f"{what}; retrying with {show(larger)}", request.retry_delay)

    def _ceiling(self, request: Request, need: Resources, resource: str) -> float | None:
        sizes = open_to(request, self.pools).values()
        # No lifetime bounds a restartable task.
        return ceiling(
            (size._replace(time=None) for size in sizes) if request.restartable else sizes, need, resource
        )
