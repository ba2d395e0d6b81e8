"""What the pools could ever hold."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slotwise.model.resources import Resources
from slotwise.model.tasks import Request
from slotwise.model.units import counted, format_duration, format_size

_STEPS_PER_DOUBLING = 8  # An amount is rounded up by 9% at most.


@dataclass(frozen=True, slots=True)
class PoolLimit:
    size: Resources
    max_workers: int
    """The most workers that any of the pool's schedules allows."""
    price: float = 1.0


Pools = Mapping[str, PoolLimit]


def open_to(request: Request, pools: Pools) -> dict[str, Resources]:
    """Returns the worker sizes of the pools that a task may use."""
    return {
        name: pool.size
        for name, pool in pools.items()
        if pool.max_workers and (not request.pools or name in request.pools)
    }


def with_amount(need: Resources, resource: str, amount: float) -> Resources:
    if resource == "time":
        return need._replace(time=amount)
    return need._replace(memory=int(amount)) if resource == "memory" else need._replace(millicpus=int(amount))


def rounded_up(amount: int | None) -> int | None:
    """Rounds an amount up a little, so that tasks with much the same input or time share a queue."""
    if not amount:
        return amount
    return math.ceil(2 ** (math.ceil(math.log2(amount) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING))


def ceiling(sizes: Iterable[Resources], need: Resources, resource: str) -> float | None:
    """Returns the most of `resource` on a worker that holds the rest of `need`, or None for no bound."""
    rest = with_amount(need, resource, 0)
    amounts = [getattr(size, resource) for size in sizes if size.holds(rest)]
    return None if None in amounts else max(amounts, default=None)


def misfit(request: Request, need: Resources, pools: Pools) -> str:
    """Returns why no pool can ever hold `need`, with the numbers and the fix, or "" if one can."""
    if unknown := [name for name in request.pools if name not in pools]:
        known = ", ".join(pools) or "none"
        return f'`pools` names "{unknown[0]}", which is not a task pool. The task pools are: {known}.'
    sizes = open_to(request, pools)
    if not sizes:
        return "no task pool that it may use has `max_workers` above 0. Add one, or raise `max_workers`."
    if any(size.holds(need) for size in sizes.values()):
        return ""
    for key, resource, show in (
        ("cpus", "millicpus", lambda millicpus: counted(Resources(millicpus).cpus, "CPU")),
        ("memory", "memory", format_size),
        ("gpus", "gpus", lambda gpus: counted(gpus, "GPU")),
        ("time", "time", format_duration),
    ):
        asked, amounts = getattr(need, resource), {name: getattr(s, resource) for name, s in sizes.items()}
        if asked and None not in amounts.values() and asked > max(amounts.values()):
            largest = max(amounts, key=amounts.__getitem__)
            has = "a usable lifetime of " if key == "time" else ""
            key = "grace" if has and request.restartable else key
            return (
                f'asks for {show(asked)} on attempt 1, but the largest pool, "{largest}", '
                f"has {has}{show(amounts[largest])}.\nLower `{key}`, or add a pool that fits."
            )
    offers = "; ".join(f'"{name}" has {size}' for name, size in sizes.items())
    return (
        f"asks for {need}, and no one pool has all of that: {offers}.\nAsk for less, or add a pool that fits."
    )
