"""Which of the workers that can take a task should."""

from collections.abc import Iterable
from itertools import islice

from slotwise.scheduling.fleet import Worker
from slotwise.scheduling.queues import Queue

_MOST_COMPARED = 16


def best_worker(queue: Queue, candidates: Iterable[Worker]) -> Worker | None:
    """The fullest, so that the others empty and can go. GPU workers come last for a task that needs none."""
    return min(
        islice(candidates, _MOST_COMPARED),
        key=lambda worker: (worker.size.gpus > 0 and not queue.need.gpus, worker.free.millicpus),
        default=None,
    )
