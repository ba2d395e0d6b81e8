"""1,000 calls of 50 ms, two at a time, each contender timed as a whole process."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import call, report, scratch, seconds

PROGRAM = str(Path(__file__).with_name("calls_program.py"))


def timed(contender: str, work: str) -> float:
    with scratch() as folder:
        (folder / "slotwise.toml").write_text('[pools.local]\ncpus = 2\nmemory = "2GB"')
        return seconds(partial(call, folder, sys.executable, "-P", PROGRAM, contender, work))


def main() -> None:
    for work in ("sleep", "compute"):
        ours = timed("slotwise", work)
        report(f"calls that {work}: slotwise", f"{ours:.1f} s")
        for name, contender, target in (
            ("ProcessPoolExecutor", "processes", ""),
            ("Dask", "dask", "at most 1.3x"),
        ):
            theirs = timed(contender, work)
            report(f"  {name}", f"{theirs:.1f} s; slotwise takes {ours / theirs:.2f}x", target)
