"""Chooses a task's worker, among those that can take it.

One long task keeps a whole worker alive, so tasks that are forecast to end together are put together.
"""

import math
from collections.abc import Iterable
from itertools import islice, pairwise
from operator import mul

from slotwise.model.resources import Resources
from slotwise.scheduling.fleet import Worker
from slotwise.scheduling.queues import Queue
from slotwise.scheduling.run_times import TIMES, RunTimes

_MOST_COMPARED = 16  # Workers, so that a placement costs the same in any fleet.
_MOST_TASKS_READ, _MOST_FORECASTS = 64, 6  # And on a worker of any size.
_TOO_SHORT_TO_MATTER = 1.0  # Seconds. Such a task keeps no worker alive.
_PRICE_OF_SLACK = 0.03
"""Room on a worker that will stay anyway is worth something to a longer task that may come."""

# Expected times are sums over these spans of the future: each one's width, by the chance at its middle.
_SPANS = tuple(pairwise((0, *TIMES)))
_AHEAD = tuple((start + end) / 2 for start, end in _SPANS)
_WIDTHS = tuple(end - start for start, end in _SPANS)


class Packer:
    def __init__(self, run_times: RunTimes) -> None:
        self.forecasting: frozenset[str] = frozenset()
        """The pools whose `idle_timeout` is auto."""
        self._run_times = run_times
        # Both hold for one instant, so that a burst costs a forecast for each worker, not for each task.
        self._now = 0.0
        self._emptied: dict[Worker, list[float]] = {}
        self._last: tuple[Queue, Worker] | None = None

    def best_worker(self, queue: Queue, candidates: Iterable[Worker], now: float) -> Worker | None:
        """Returns the fullest worker, so that others can go, or with forecasts one that ends with the task.

        GPU workers come last for a task that needs none.
        """
        workers = list(islice(candidates, _MOST_COMPARED))
        if not queue.need.gpus:
            workers = [worker for worker in workers if not worker.size.gpus] or workers
        workers.sort(key=lambda worker: worker.free.millicpus)
        if len(workers) < 2 or workers[0].pool not in self.forecasting:
            return workers[0] if workers else None
        if now != self._now:
            self._now, self._emptied, self._last = now, {}, None
        busy = [worker for worker in workers if worker.tasks and worker.pool in self.forecasting]
        typical = self._run_times.typical(queue.shape.request.kind)
        if len(busy) < 2 or (typical is not None and typical < _TOO_SHORT_TO_MATTER):
            best = busy[0] if busy else workers[0]
        elif self._last and self._last[0] is queue and self._last[1] in busy:
            best = self._last[1]
        else:
            best = self._ending_with(queue, busy)
        self._last = queue, best
        self._emptied.pop(best, None)
        return best

    def _ending_with(self, queue: Queue, workers: list[Worker]) -> Worker:
        """Returns the worker on which the task is expected to keep the least unused room alive."""
        runs = self._run_times.forecast(queue.shape.request.kind, queue.need).lasting(0, _AHEAD)
        running = list(map(mul, runs, _WIDTHS))
        over = [width - seconds for width, seconds in zip(_WIDTHS, running, strict=True)]
        all_over = sum(over)

        def cost(worker: Worker) -> float:
            emptied, share = self._chances_of_empty(worker), queue.need.millicpus / worker.size.millicpus
            extension = sum(map(mul, running, emptied))
            slack = all_over - sum(map(mul, over, emptied))
            return float((1 - share) * extension + _PRICE_OF_SLACK * share * slack)

        return min(workers, key=cost)

    def _chances_of_empty(self, worker: Worker) -> list[float]:
        """Returns, for each time ahead, the chance that all of a worker's tasks will have ended."""
        if worker not in self._emptied:
            alike: dict[tuple[str, Resources], list[float | None]] = {}
            for entry, room in islice(worker.tasks.items(), _MOST_TASKS_READ):
                alike.setdefault((entry.request.kind, room), []).append(entry.started)
            emptied = [1.0] * len(_AHEAD)
            for (kind, room), starts in islice(alike.items(), _MOST_FORECASTS):
                age = 0 if starts[-1] is None else self._now - starts[-1]
                lasting = self._run_times.forecast(kind, room).lasting(age, _AHEAD)
                # Tasks that ask alike run somewhat alike, so n of them count as √n of their youngest.
                apart = math.sqrt(len(starts))
                emptied = [
                    chance * abs(1 - lasts) ** apart for chance, lasts in zip(emptied, lasting, strict=True)
                ]
            self._emptied[worker] = emptied
        return self._emptied[worker]
