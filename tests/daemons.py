"""Servers that tests start."""

import subprocess
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def daemon(command, folder):
    with (folder / f"{Path(command[0]).name}.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()  # its state is thrown away, so a clean stop would only take time
        process.wait()
