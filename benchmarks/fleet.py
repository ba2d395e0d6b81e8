"""The real service over many Spark pools at rest, each with a stand-in master in this process."""

import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.measure import report, scratch, service
from slotwise.model.units import MB
from tests.standins.spark_master import SparkMaster
from tests.support import wait_until

PERIOD, WARM_UP, SECONDS, TRIES = 5, 10, 30, 10


class Master(SparkMaster):
    def __init__(self) -> None:
        super().__init__(poll_seconds=0.5)
        self.readings: list[float] = []

    def reply(self, path: str) -> object:
        self.readings += [time.monotonic()] if path == "/json/" else []
        return super().reply(path)


def seconds_to_see(master: Master, log: Path, pool: str) -> float:
    """Until the service has decided to grow for a new application."""
    began = time.monotonic()
    master.add_application(max_cores=1, executor_cores=1)
    wait_until(lambda: f"pool={pool} " in log.read_text())
    return time.monotonic() - began


def measure(count: int) -> None:
    with scratch() as folder, ExitStack() as stack:
        masters = [stack.enter_context(Master()) for _ in range(count)]
        # With no Spark in its `home`, a pool decides to grow and then starts nothing.
        pools = (
            f'[pools.p{n}]\nmax_workers = 9\nspark = {{ master_ui = "{each.ui}", home = "/" }}\n'
            for n, each in enumerate(masters)
        )
        (folder / "slotwise.toml").write_text(f"controller.period = {PERIOD}\n" + "".join(pools))
        process = psutil.Process(stack.enter_context(service(folder))[0].pid)
        time.sleep(WARM_UP)
        began, used = time.monotonic(), sum(process.cpu_times()[:2])
        time.sleep(SECONDS)
        cpus, ended = (sum(process.cpu_times()[:2]) - used) / SECONDS, time.monotonic()
        times = (
            [began, *(when for when in each.readings if began < when < ended), ended] for each in masters
        )
        unread = max(later - earlier for each in times for earlier, later in pairwise(each))
        memory = f"{process.memory_info().rss / MB:.0f} MB, {process.num_threads()} threads"
        report(f"{count} pools at rest", f"{cpus:.2f} CPUs, {memory}", "at most 0.5 CPUs and 250 MB")
        report("  the longest that a pool went unread", f"{unread:.1f} s", f"at most {2 * PERIOD} s")
        slowest = max(seconds_to_see(masters[n], folder / "service.log", f"p{n}") for n in range(TRIES))
        report(
            f"  new demand is acted on, the slowest of {TRIES}", f"{slowest:.1f} s", "1 s on a small fleet"
        )


def main() -> None:
    for count in (20, 200):
        measure(count)
