"""Work whose tasks all differ, at one size and at ten times that."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from benchmarks.measure import SLOTWISE, call, report, scratch, seconds, service
from benchmarks.rig import Rig
from slotwise.model.units import GB

Keys = Callable[[int], dict[str, object]]
CASES: dict[str, Keys] = {
    "alike": lambda n: {"name": "alike", "memory": "10GB"},
    "different names": lambda n: {"name": f"kind{n}", "memory": "10GB"},
    # Scattered over 6 to 14 GB, with no two the same.
    "different memory": lambda n: {"name": "alike", "memory": f"{6 * 2**20 + n * 7919 % 2**23}KB"},
}
RESULTS = 150
# Its workers never come up, so they stay booting.
BOOTING = (
    '[pools.main]\ncpus = 16\nmemory = "64GB"\nmax_workers = 50\nprogram = ["sh", "-c", "exec sleep 60"]\n'
)


def tasks(count: int, keys: Keys) -> list[dict[str, object]]:
    return [{"command": "true"} | keys(number) for number in range(count)]


def write(folder: Path, count: int, keys: Keys) -> None:
    (folder / "slotwise.toml").write_text(BOOTING)
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks(count, keys))))


def plan_seconds(count: int, keys: Keys) -> float:
    with scratch() as folder:
        write(folder, count, keys)
        return seconds(partial(call, folder, SLOTWISE, "plan", "tasks.jsonl"), repeats=3)


def slowest_status(count: int, keys: Keys) -> float:
    with scratch() as folder:
        write(folder, count, keys)
        with service(folder) as (process, client):
            call(folder, SLOTWISE, "submit", "tasks.jsonl")
            slowest, end = 0.0, time.monotonic() + 12  # More than a period.
            while time.monotonic() < end:
                slowest = max(slowest, seconds(client.status))
            assert client.status()["pools"][0]["booting"] == 50
            for worker in psutil.Process(process.pid).children():
                worker.kill()
        return slowest


def costs(count: int, keys: Keys) -> tuple[float, float]:
    """The controller's CPU seconds for a result, and for a tick, with 4 workers that are full by memory."""
    with scratch() as folder:
        rig = Rig(folder, 4, peak=lambda key: (4 + key % 7) * GB)
        rig.submit(tasks(count, keys))
        tick, began = seconds(rig.tick, repeats=11), time.process_time()
        rig.finish_all(one_by_one=True, but=count - RESULTS)
        return (time.process_time() - began) / (count - rig.controller.tasks.queries.unfinished), tick


def idle_share(files: int) -> float:
    """Of a CPU, that an idle service takes with so many files beside its configuration."""
    with scratch() as folder:
        (folder / "slotwise.toml").write_text(BOOTING)
        for number in range(files):
            (folder / f"file{number}").touch()
        with service(folder) as (process, _):
            before = sum(psutil.Process(process.pid).cpu_times()[:2])
            time.sleep(10)
            return (sum(psutil.Process(process.pid).cpu_times()[:2]) - before) / 10


def main() -> None:
    for count in (10_000, 100_000):
        alike = plan_seconds(count, CASES["alike"])
        for name in list(CASES)[1:]:
            took = plan_seconds(count, CASES[name])
            report(
                f"plan, {count:,} tasks of {name}", f"{took:.1f} s, {took / alike:.1f}x alike", "2x at 10,000"
            )
    for count in (4_000, 40_000):
        took = slowest_status(count, CASES["different names"])
        report(
            f"the slowest status, {count:,} names on 50 booting workers", f"{took:.2f} s", "0.5 s at 4,000"
        )
    learned: Keys = lambda n: {"name": f"kind{n}", "memory": "auto"}  # noqa: E731
    for name, keys, count in (
        *((*case, 2_000) for case in CASES.items()),
        ("different names, auto", learned, 300),
    ):
        small, large = costs(count, keys), costs(10 * count, keys)
        for what, before, after in zip(("a result", "a tick"), small, large, strict=True):
            figure = f"{before * 1000:.1f} ms, {after * 1000:.1f} ms"
            report(f"{what}, {count:,} and {10 * count:,} of {name}", figure, "flat")
    report(
        "an idle service beside no files, and 100,000",
        f"{idle_share(0):.1%}, {idle_share(100_000):.1%}",
        "the same",
    )
