"""Waiting for conditions, and finding what a test needs."""

import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RELEASE = "e7e9def9f04c3ecf1cfb3e47b0f2d794e52e9f27"
"""The commit of the last release."""


def wait_until(condition, what="the condition", timeout=60):
    """Poll until `condition()` is truthy, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout}s for {what}"
        time.sleep(0.02)
    return value


def shared(path):
    """A file or folder of the public data kept beside the checkout."""
    found = ROOT.parent / "shared" / "data" / path
    if not found.exists():
        pytest.skip(f"needs ../shared/data/{path}")
    return found


def program(name):
    return shutil.which(name) or pytest.skip(f"needs the program {name}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class VirtualClock:
    """Moves only when slept on. `jump` moves the wall clock alone."""

    def __init__(self, now=1_800_000_000.0):
        self.epoch, self.elapsed = now, 0.0

    def time(self):
        return self.epoch + self.elapsed

    def monotonic(self):
        return self.elapsed

    def sleep(self, seconds):
        self.elapsed += seconds

    def jump(self, seconds):
        self.epoch += seconds


class MemoryJournal(dict):
    put = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)
