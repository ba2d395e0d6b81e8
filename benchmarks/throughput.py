"""10,000 lines of /bin/true, two at a time, each contender timed as a whole process."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import SLOTWISE, call, report, scratch, seconds

TASKS = 10_000


def rate(*command: str) -> float:
    with scratch() as folder:
        (folder / "tasks.txt").write_text("/bin/true\n" * TASKS)
        return TASKS / seconds(partial(call, folder, *command))


def main() -> None:
    peers = (sys.executable, str(Path(__file__).with_name("peers.py")))
    ours = rate(SLOTWISE, "run", "tasks.txt", "-j", "2")
    report("slotwise", f"{ours:,.0f} tasks a second")
    for name, command, target in (
        ("xargs", ("xargs", "-P2", "-n1", "-a", "tasks.txt", "/bin/true"), 0.85),
        ("HyperQueue", (*peers, "hyperqueue"), 2),
        ("Dask", (*peers, "dask"), 2),
    ):
        theirs = rate(*command)
        report(name, f"{theirs:,.0f} a second; slotwise is {ours / theirs:.2f}x", f"at least {target}x")
