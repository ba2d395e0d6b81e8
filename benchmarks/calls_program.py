"""What `calls` times: `python calls_program.py CONTENDER WORK`."""

import sys
import time

CALLS, SECONDS = 1000, 0.05


def sleep(number: int) -> int:
    time.sleep(SECONDS)
    return number


def compute(number: int) -> int:
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        pass
    return number


def run(contender: str, work: str) -> None:
    function = {"sleep": sleep, "compute": compute}[work]
    if contender == "dask":
        from distributed import Client

        with Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as client:
            results = client.gather(client.map(function, range(CALLS)))
    else:
        from concurrent.futures import ProcessPoolExecutor

        import slotwise

        with slotwise.Executor(memory="256MB") if contender == "slotwise" else ProcessPoolExecutor(2) as pool:
            results = list(pool.map(function, range(CALLS)))
    assert results == list(range(CALLS))


if __name__ == "__main__":
    run(*sys.argv[1:])
