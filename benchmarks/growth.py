"""Time and memory at a million tasks, against a hundred thousand."""

import json
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks.measure import SLOTWISE, call, report, scratch, seconds, service
from benchmarks.rig import SHAPES, Rig, shapes
from slotwise import Client
from slotwise.model.units import MB

SMALL, LARGE = 100_000, 1_000_000

# The pool only observes, so that the tasks stay ready and waiting.
CONFIGURATION = '[pools.main]\nmode = "observe"\ncpus = 16\nmemory = "64GB"\n'


def slowest_answers(process: subprocess.Popen[bytes], client: Client, batch: int) -> float:
    """The longest that `status` or a `cancel` took, asked in turn until the process ends."""
    slowest, victims = 0.0, iter(range(1, 1000))
    while process.poll() is None:
        slowest = max(
            slowest, seconds(client.status), seconds(lambda: client.cancel(next(victims, 1), batch=batch))
        )
        time.sleep(0.25)
    assert process.returncode == 0
    return slowest


def while_asking(folder: Path, client: Client, *command: str) -> tuple[float, float]:
    began = time.perf_counter()
    process = subprocess.Popen(
        [SLOTWISE, *command], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    slowest = slowest_answers(process, client, 1)
    return time.perf_counter() - began, slowest


def waiting(tasks: int) -> dict[str, float]:
    figures = {}
    with scratch() as folder:
        (folder / "slotwise.toml").write_text(CONFIGURATION)
        (folder / "victims.txt").write_text("true\n" * 1000)
        each = {"n": list(range(tasks // SHAPES))}
        (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, shapes(10 * SHAPES, each=each))))
        with service(folder) as (process, client):
            call(folder, SLOTWISE, "submit", "victims.txt")
            empty = psutil.Process(process.pid).memory_info().rss
            figures["submit"], figures["slowest"] = while_asking(folder, client, "submit", "tasks.jsonl")
            figures["bytes"] = (psutil.Process(process.pid).memory_info().rss - empty) / tasks
        began = time.perf_counter()
        with service(folder) as (process, client):
            figures["restart"] = time.perf_counter() - began
            figures["bytes after restart"] = (psutil.Process(process.pid).memory_info().rss - empty) / tasks
            for command in (("trace",), ("audit",), ("report",), ("cancel", "--batch", "2")):
                figures["slowest"] = max(figures["slowest"], while_asking(folder, client, *command)[1])
    return figures


def finished(tasks: int) -> tuple[dict[str, float], list[float]]:
    """The commands' times on a store of finished tasks, and this process's memory as it was filled."""
    with scratch() as folder:
        rig, memory = Rig(folder / ".slotwise", 100), []
        for _ in range(tasks // 10_000):
            rig.submit(shapes(10_000))
            rig.finish_all(one_by_one=False)
            memory.append(psutil.Process().memory_info().rss / MB)
        rig.store.close()
        return {
            name: seconds(partial(call, folder, SLOTWISE, name)) for name in ("trace", "audit", "report")
        }, memory


def main() -> None:
    # A new process for each size, so that its memory holds nothing of an earlier part's.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        (small, _), (large, memory) = fresh.map(finished, (SMALL, LARGE))
    report(
        "memory after 100,000 finished tasks, and after 1,000,000",
        f"{memory[9]:.0f} MB, {memory[-1]:.0f} MB",
        "flat",
    )
    small, large = small | waiting(SMALL), large | waiting(LARGE)
    for name in ("submit", "restart", "trace", "audit", "report"):
        ratio = f"{large[name]:.1f} s / {small[name]:.1f} s = {large[name] / small[name]:.1f}x"
        report(f"{name}, 1,000,000 tasks against 100,000", ratio, "at most 12x")
    for name in ("bytes", "bytes after restart"):
        report(
            f"the controller's {name}, a task of 1,000,000 waiting", f"{large[name]:,.0f}", "at most 1,000"
        )
    report("the slowest status or cancel meanwhile", f"{large['slowest']:.2f} s")
