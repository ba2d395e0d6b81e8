"""How long the command takes to start, against importing the library that it is built on."""

import statistics
import sys
from functools import partial

from benchmarks.measure import SLOTWISE, call, report, scratch, seconds, service

ROUNDS = 30


def main() -> None:
    commands = {
        "import typer": (sys.executable, "-c", "import typer"),
        "slotwise --help": (SLOTWISE, "--help"),
        "slotwise submit FILE": (SLOTWISE, "submit", "held.toml"),
        "slotwise run, of one `true`": (SLOTWISE, "run", "true.txt", "--state", "alone"),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    with scratch() as folder, service(folder):
        (folder / "held.toml").write_text('[[task]]\ncommand = "true"\npriority = 0\n')
        (folder / "true.txt").write_text("true\n")
        for _ in range(ROUNDS):
            for name, command in commands.items():
                times[name].append(seconds(partial(call, folder, *command)))
    base, *ours = (statistics.median(found) for found in times.values())
    report("python -c 'import typer'", f"{base * 1000:.0f} ms")
    for name, took, target in zip(list(commands)[1:], ours, ("2x", "4x", "1 s"), strict=True):
        report(name, f"{took * 1000:.0f} ms, {took / base:.2f}x", f"at most {target}")
