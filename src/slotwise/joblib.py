"""Importing this registers the joblib backend "slotwise", which takes the arguments of an `Executor`."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import ParallelBackendBase, register_parallel_backend

from slotwise.client.executor import Executor


class Backend(ParallelBackendBase):  # type: ignore[misc]
    """Each of joblib's batches is a call. By default that is one job, so that each gets its own retries."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self, nesting_level: int | None = None, inner_max_num_threads: None = None, **keys: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._executor, self._unfinished = Executor(**keys), set[Future[Any]]()
        # It outlasts each `Parallel`, of which a search has many, so that the workers stay.
        weakref.finalize(self, self._executor.shutdown, wait=False).atexit = False

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run the jobs in this process.
        return max(2, self._executor._max_workers + 1 + (n_jobs or -1))

    def submit(self, func: Any, callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        def run(batch: Callable[[], object], jobs: object) -> object:
            return batch()

        run.__name__ = getattr(func.items[0][0], "__name__", "joblib")
        # The jobs are passed too, so that the Executor sees what they share and sends it once.
        future = self._executor.submit(run, func, func.items)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._unfinished):
            future.cancel()


register_parallel_backend("slotwise", Backend)
