"""What `calls` times: `python calls_program.py CONTENDER WORK`."""

import sys
import time
from typing import Any

CALLS, SECONDS = 1000, 0.05


def sleep(number: int) -> int:
    time.sleep(SECONDS)
    return number


def compute(number: int) -> int:
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        pass
    return number


def share(contender: str) -> None:
    """200 calls that all read one array of 50 MB."""
    import numpy

    def total(array: numpy.ndarray, number: int) -> int:
        return int(array.sum()) + number

    # Whole numbers, since a sum of floats can vary with the array's place in memory.
    array, numbers = numpy.random.default_rng(0).integers(2**32, size=50 * 1024**2 // 8), range(200)
    if contender == "dask":
        with dask_client() as client:
            results = client.gather(client.map(total, [client.scatter(array, broadcast=True)] * 200, numbers))
    else:
        import slotwise

        with slotwise.Executor(memory="256MB") as pool:
            results = list(pool.map(total, [array] * 200, numbers))
    whole = total(array, 0)
    assert results == [whole + number for number in numbers]


def dask_client() -> Any:
    from distributed import Client

    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")


def run(contender: str, work: str) -> None:
    function = {"sleep": sleep, "compute": compute}[work]
    if contender == "dask":
        with dask_client() as client:
            results = client.gather(client.map(function, range(CALLS)))
    else:
        from concurrent.futures import ProcessPoolExecutor

        import slotwise

        with slotwise.Executor(memory="256MB") if contender == "slotwise" else ProcessPoolExecutor(2) as pool:
            results = list(pool.map(function, range(CALLS)))
    assert results == list(range(CALLS))


if __name__ == "__main__":
    share(sys.argv[1]) if sys.argv[2] == "share" else run(*sys.argv[1:])
