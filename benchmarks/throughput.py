"""20,000 lines of /bin/true, two at a time, each contender timed as a whole process."""

import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import SLOTWISE, call, report, scratch, seconds

TASKS = 20_000
ROUNDS = 3


def main() -> None:
    peers = str(Path(__file__).with_name("peers.py"))
    contenders = {
        "slotwise": (SLOTWISE, "run", "tasks.txt", "-j", "2"),
        "xargs": ("xargs", "-P2", "-n1", "-a", "tasks.txt", "/bin/true"),
        "HyperQueue": (sys.executable, peers, "hyperqueue"),
        "Dask": (sys.executable, peers, "dask"),
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, command in contenders.items():
            with scratch() as folder:
                (folder / "tasks.txt").write_text("/bin/true\n" * TASKS)
                rates[name].append(TASKS / seconds(partial(call, folder, *command)))
    median = {name: statistics.median(found) for name, found in rates.items()}
    for name, found in rates.items():
        report(name, f"{median[name]:,.0f} tasks a second ({min(found):,.0f} to {max(found):,.0f})")
    for name, target in (("xargs", "0.6"), ("HyperQueue", "2"), ("Dask", "2")):
        report(f"slotwise against {name}", f"{median['slotwise'] / median[name]:.2f}x", f"at least {target}x")
