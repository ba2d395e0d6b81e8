"""Timing, and the real service in a scratch folder."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from slotwise import Client, UnreachableError

SLOTWISE = str(Path(sys.executable).with_name("slotwise"))


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def call(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr[-2000:]}")


def report(what: str, figure: str, target: str = "") -> None:
    print(f"  {what:<58} {figure}" + (f"  (target: {target})" if target else ""), flush=True)


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="slotwise-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def service(folder: Path) -> Iterator[tuple[subprocess.Popen[bytes], Client]]:
    """Entered once the service answers."""
    with (folder / "service.log").open("a") as log:
        process = subprocess.Popen([SLOTWISE, "serve"], cwd=folder, stderr=log)
    try:
        while True:
            try:
                client = Client(state=folder / ".slotwise")
                client.status()
                break
            except UnreachableError:
                if process.poll() is not None:
                    sys.exit((folder / "service.log").read_text())
                time.sleep(0.02)
        yield process, client
    finally:
        process.terminate()
        process.wait()
