"""What makes two tasks the same task, wherever their project's folder is."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import msgspec

from slotwise.model.tasks import Command

DEFINING_KEYS = {
    "command": "run",
    **{key: key for key in ("workdir", "env", "setup", "shell", "stdout", "stderr")},
}
"""These keys are a task. Each has its field of `Command`. Editing another reruns nothing."""
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Linked(NamedTuple):
    command: Command
    member_of: tuple[int, ...]
    awaits: tuple[int, ...]


def recipe(command: Command) -> bytes:
    """Returns a digest of the defining keys but `workdir`. It is stored, so it must never change."""
    parts = command.run, command.env, command.setup, command.shell, command.stdout, command.stderr
    return hashlib.blake2b(_encode(parts), digest_size=16).digest()


def bases(tasks: Sequence[Linked]) -> list[int]:
    """Returns for each task its basis: a number that stands for the set of tasks that it comes after.

    It is a sum of digests, so N tasks after M others take N + M steps. It is 0 for no tasks.
    """
    root = os.path.commonpath(list({task.command.workdir for task in tasks}))
    relative, gates = cache(os.path.relpath), Counter[int]()
    for task in (task for task in tasks if task.member_of):
        text = recipe(task.command) + relative(task.command.workdir, root).encode()
        mark = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
        for gate in task.member_of:
            gates[gate] += mark
    return [sum(gates[gate] for gate in task.awaits) % 2**63 for task in tasks]  # SQLite's integers hold it.
