"""What a user could change, said only where the records show it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slotwise.model.resources import CPU
from slotwise.model.status import ChangeOutcome, PoolStatus
from slotwise.model.units import (
    GB,
    MB,
    MINUTE,
    counted,
    exact_duration,
    exact_size,
    format_duration,
    format_number,
    format_size,
)
from slotwise.records.page.history import Decision, PoolHistory
from slotwise.records.page.usage import Bill, Kind

_HEADROOM = 1.25  # The next run's peak may be higher than any seen.
_LEAST_SPARE_MEMORY = 256 * MB  # Less is not worth an edit.
_LEAST_REPEATS = 3  # Twice may be chance.
_LEAST_MEAN_RUN = 1.0
"""The samples of shorter attempts say too little about them."""
_LEAST_WORKER_TIME = 10 * MINUTE  # A shorter run is all start and end.
_NOTABLE_SHARE = 0.3  # Of a pool's paid time. Every pool idles and boots for some of it.


class Advice(NamedTuple):
    """The subject and the finding read as one sentence."""

    subject: str
    finding: str
    remedy: str


def advise_on_kind(kind: Kind) -> Iterator[Advice]:
    for rule in (_too_much_memory, _too_little_memory, _too_little_time, _too_many_cpus, _lost_workers):
        if found := rule(kind):
            yield Advice(kind.name, *found)


def _too_much_memory(kind: Kind) -> tuple[str, str] | None:
    asked, peak = kind.first_memory, kind.most_peak
    if not (asked and peak and _asks_for_its_memory(kind) and _is_well_measured(kind)) or kind.memory_kills:
        return None
    if 2 * kind.measured < kind.attempts or asked < max(2 * peak, peak + _LEAST_SPARE_MEMORY):
        return None
    return (
        f"asks for {format_size(asked)}{'' if kind.most_memory == asked else ' or more'} and never used "
        f"more than {format_size(peak)}, in {counted(kind.measured, 'measured attempt')}.",
        f"Set `memory` to {_roomy_size(peak)}, or to auto, and more can share a worker.",
    )


def _too_little_memory(kind: Kind) -> tuple[str, str] | None:
    # A learned size is meant to fail now and then.
    if not _asks_for_its_memory(kind) or not _is_common(kind.short_of_memory, kind):
        return None
    finding = _ran_out("memory", kind.short_of_memory, kind.memory_kill_seconds, kind)
    if kind.good_peak and kind.first_memory and kind.good_peak > kind.first_memory:
        used, size = format_size(kind.good_peak), _roomy_size(kind.good_peak)
        return finding, f"Those that succeeded used up to {used}. Start `memory` at {size}."
    return finding, "Start `memory` higher."


def _too_little_time(kind: Kind) -> tuple[str, str] | None:
    if _is_common(kind.short_of_time, kind):
        finding = _ran_out("time", kind.short_of_time, kind.time_kill_seconds, kind)
        if kind.good_seconds and kind.good_seconds > kind.time_kill_seconds / kind.time_kills:
            took, limit = format_duration(kind.good_seconds), _roomy_time(kind.good_seconds)
            return finding, f"Those that succeeded took up to {took}. Start `time` at {limit}."
        return finding, "Start `time` higher."
    # A replay lets attempts run past their limit, and then the limit says nothing.
    if not kind.time_kills and kind.most_time_share and 0.9 <= kind.most_time_share < 1:
        return (
            f"has used up to {kind.most_time_share:.0%} of its time limit.",
            "Raise `time`, or a slower run will be killed.",
        )
    return None


def _too_many_cpus(kind: Kind) -> tuple[str, str] | None:
    asked, used = kind.least_millicpus / CPU, kind.most_cpus_used
    if used is None or asked < 2 or 2 * used > asked or not _is_well_measured(kind):
        return None
    # The headroom alone would advise a single thread to keep its two CPUs.
    enough = max(1, min(math.ceil(used * _HEADROOM), math.ceil(asked) - 1))
    return (
        f"asks for {counted(asked, 'CPU')} and never used more than {used:.1f}, averaged over an attempt.",
        f"Set `cpus` to {enough}, or have the program use them all.",
    )


def _lost_workers(kind: Kind) -> tuple[str, str] | None:
    if kind.lost < max(_LEAST_REPEATS, 0.05 * kind.attempts):
        return None
    return (
        f"lost its worker in {kind.lost:,} of {counted(kind.attempts, 'attempt')}.",
        "The workers' `stopped` events in `slotwise audit --export` say why.",
    )


def _asks_for_its_memory(kind: Kind) -> bool:
    return kind.declared_memory is not None and kind.declared_memory == kind.first_memory


def _is_well_measured(kind: Kind) -> bool:
    return kind.succeeded > 0 and kind.seconds >= _LEAST_MEAN_RUN * kind.attempts


def _is_common(tasks: int, kind: Kind) -> bool:
    return tasks > 0 and (tasks == kind.tasks or tasks >= max(_LEAST_REPEATS, kind.tasks / 4))


def _ran_out(resource: str, tasks: int, seconds: float, kind: Kind) -> str:
    return (
        f"ran out of {resource} on the first attempt in {tasks:,} of {counted(kind.tasks, 'task')}, "
        f"and lost {format_duration(seconds)} of work that way."
    )


def _roomy_size(peak: int) -> str:
    unit = GB if peak >= 2 * GB else GB // 2 if peak >= 0.75 * GB else 64 * MB
    return exact_size(math.ceil(peak * _HEADROOM / unit) * unit)


def _roomy_time(seconds: float) -> str:
    unit = MINUTE if seconds >= 2 * MINUTE else 1
    return exact_duration(math.ceil(seconds * _HEADROOM / unit) * unit)


def advise_on_starts(
    pools: Sequence[PoolStatus], bills: Sequence[Bill], decisions: Sequence[Decision]
) -> Iterator[Advice]:
    """`decisions` come newest first."""
    failures = {pool.name: pool.start_failure for pool in pools}
    refusals = {
        each.pool: each.detail for each in reversed(decisions) if each.outcome == ChangeOutcome.FAILED
    }
    for bill in bills:
        cause = failures.get(bill.pool) or (not bill.came_up and refusals.get(bill.pool))
        if cause or (not bill.came_up and bill.never_up >= _LEAST_REPEATS):
            finding = "could not start its last worker." if bill.came_up else "never brought up a worker."
            remedy = f"The last error: {cause}" if cause else "Try `slotwise config check --connect`."
            yield Advice(f"Pool {bill.pool}", finding, remedy)


def advise_on_pools(
    pools: Sequence[PoolStatus], bills: Sequence[Bill], histories: Mapping[str, PoolHistory]
) -> Iterator[Advice]:
    by_name = {pool.name: pool for pool in pools}
    for bill in bills:
        pool, history = by_name.get(bill.pool), histories.get(bill.pool)
        if pool is None or history is None or bill.seconds < _LEAST_WORKER_TIME:
            continue
        if (idle := min(1, history.idle_seconds / bill.seconds)) >= _NOTABLE_SHARE:
            yield Advice(f"Pool {bill.pool}", _spent(idle, "idle", bill), _remedy_for_idling(pool))
        booting = bill.booting_seconds / bill.seconds
        if booting >= _NOTABLE_SHARE and bill.came_up >= _LEAST_REPEATS:
            remedy = (
                "Make its workers start faster, or try a longer `idle_timeout`, so that fewer are started."
            )
            yield Advice(f"Pool {bill.pool}", _spent(booting, "waiting for workers to boot", bill), remedy)


def _remedy_for_idling(pool: PoolStatus) -> str:
    if pool.observing:
        return "slotwise only observes it; the decisions show what it would release."
    if pool.min_workers:
        return f"Lower `min_workers` from {pool.min_workers}, if work can wait for a worker to boot."
    return (
        "Keeping fewer idle workers saves some of that, and makes work wait longer. "
        "`slotwise tune` weighs the two."
    )


def _spent(share: float, how: str, bill: Bill) -> str:
    return f"spent {share:.0%} of its paid time {how}, which cost about {format_number(share * bill.cost)}."
