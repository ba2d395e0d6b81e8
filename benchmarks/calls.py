"""1,000 calls of 50 ms, and 200 that share an array. Each contender is timed as a whole process."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.measure import call, report, scratch, seconds

CONFIGURATION = '[pools.local]\ncpus = 2\nmemory = "2GB"'
PROGRAM = str(Path(__file__).with_name("calls_program.py"))


def timed(contender: str, work: str) -> float:
    with scratch() as folder:
        (folder / "slotwise.toml").write_text(CONFIGURATION)
        return seconds(partial(call, folder, sys.executable, "-P", PROGRAM, contender, work))


def most_on_disk() -> int:
    """Bytes of the state folder and of the workers' temporary folder, looked at every 20 ms."""
    with scratch() as folder, ThreadPoolExecutor(1) as threads:
        (folder / "slotwise.toml").write_text(CONFIGURATION)
        (folder / "tmp").mkdir()
        program = "env", f"TMPDIR={folder / 'tmp'}", sys.executable, "-P", PROGRAM, "slotwise", "share"
        most, running = 0, threads.submit(call, folder, *program)
        while wait([running], 0.02).not_done:
            with suppress(FileNotFoundError):
                most = max(most, sum(path.stat().st_size for path in folder.rglob("*")))
        running.result()
        return most


def main() -> None:
    ours, theirs = (median(timed(each, "share") for _ in range(3)) for each in ("slotwise", "dask"))
    figure = f"{ours:.1f} s / {theirs:.1f} s = {ours / theirs:.2f}x"
    report("200 calls that share 50 MB, against Dask with scatter", figure, "at most 1x")
    report("  the most on disk", f"{most_on_disk() / (50 * 1024**2):.2f}x its size", "at most 3x")
    for work in ("sleep", "compute"):
        ours = timed("slotwise", work)
        report(f"calls that {work}: slotwise", f"{ours:.1f} s")
        for name, contender, target in (
            ("ProcessPoolExecutor", "processes", ""),
            ("Dask", "dask", "at most 1.3x"),
        ):
            theirs = timed(contender, work)
            report(f"  {name}", f"{theirs:.1f} s; slotwise takes {ours / theirs:.2f}x", target)
