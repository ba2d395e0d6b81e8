"""When waiting for running tasks to end costs less than another worker. Only with `idle_timeout = "auto"`.

It pays where `wait_price` is low. At the default price it changes the loss little.
"""

import math
from collections.abc import Iterator

from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand, DemandRule, PoolView, Running, WorkerView

_LEAST_WAIT_PRICE = 0.1
"""The price is taken to be at least this, because waiting must end even if it is free."""
_WAIT_IF_WRONG = 0.5
"""The share of `_patience` that a wrong forecast costs. Tasks that overrun bring some workers sooner."""
_SHORTEST_RUN_TIME = 1e-3  # Seconds. A run time is a divisor, and may have been recorded as 0.


def will_wait(pool: PoolView, demand: Demand) -> bool:
    """A forecast may be wrong, so it holds work back only until waiting has cost as much as a start."""
    price = _wait_price(pool)
    return price is not None and demand.waited is not None and demand.waited < _patience(pool, price)


def turns(pool: PoolView, demand: Demand) -> int:
    """Returns how many of these tasks should run in a row before one more worker pays for its boot."""
    if not demand.chances or (price := _wait_price(pool)) is None:
        return 1
    known = sum(chance for _, chance in demand.chances)
    # The longest, since a turn that overruns costs more than one that ends early saves.
    run_time = max(_SHORTEST_RUN_TIME, demand.chances[-1][0])
    abreast = 1 if demand.alone else pool.size.how_many(demand.need)
    # Doing without a worker saves its boot if the forecast holds. If not, all its tasks wait in vain.
    saving = known * pool.boot_time - (1 - known) * price * abreast * _WAIT_IF_WRONG * _patience(pool, price)
    # With k turns, one more worker would save each of its lanes k (k - 1) / 2 run times of waiting.
    pairs = max(0, saving) / (price * abreast * run_time)
    return int(0.5 + math.sqrt(0.25 + 2 * pairs))


def room_soon(pool: PoolView) -> Iterator[tuple[WorkerView, Resources]]:
    """Yields each worker's room once the tasks that are worth waiting for have ended."""
    if (price := _wait_price(pool)) is None:
        return
    for worker in pool.workers:
        room = worker.free
        for task in worker.running:
            if _worth_waiting_for(task, pool, price):
                room = room.plus(task.room)
        if room is not worker.free and room.millicpus > 0:
            yield worker, room


def _worth_waiting_for(task: Running, pool: PoolView, price: float) -> bool:
    """Whether putting a request off, until some time at which the task may end, costs less than making it.

    A request costs the worker and the waiting until the boot is over, or the task ends and it is withdrawn.
    """
    patience, boot = _patience(pool, price), pool.boot_time
    ends = [(seconds - task.age, chance) for seconds, chance in task.chances if seconds > task.age]
    if not ends or ends[0][0] >= patience:
        return False
    ends.append((math.inf, 1 - sum(chance for _, chance in task.chances)))

    def cost(delay: float) -> float:
        return sum(
            [
                chance
                * (price * end if end <= delay else price * delay + (1 + price) * min(end - delay, boot))
                for end, chance in ends
            ]
        )

    at_once = cost(0)
    return any(cost(end) < at_once for end, _ in ends if end < patience)


def _patience(pool: PoolView, price: float) -> float:
    """Returns the longest that a forecast may hold work back."""
    return pool.boot_time * (1 + 1 / price)


def _wait_price(pool: PoolView) -> float | None:
    rule = pool.rule
    if isinstance(rule, DemandRule) and rule.idle_timeout is None:
        return max(_LEAST_WAIT_PRICE, rule.wait_price)
    return None
