"""Lays a caller's environment under what a pool has set up for its workers."""

import json
import os
import re
import zlib
from collections.abc import Mapping

INHERITED = "SLOTWISE_INHERITED"
"""A checksum of each variable that a job inherited from the controller. What differs is the pool's doing."""

_OF_THIS_PLACE = re.compile(
    r"(SLOTWISE|SLURM|SRUN|PMIX?|YT_SECURE_VAULT|YT_JOB|KUBERNETES|NVIDIA)(_.*)?|(CUDA|ROCR)_VISIBLE_DEVICES"
    r"|HOSTNAME|(OLD)?PWD|SHLVL|_|TMPDIR|TMP|TEMP"
)
"""These describe where the caller runs, and would mislead a task elsewhere."""


def portable(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that can be stored, and that mean the same on a worker."""
    return {
        name: value
        for name, value in environment.items()
        if re.fullmatch(r"[^=\0]+", name)
        and not (_OF_THIS_PLACE.fullmatch(name) or "\0" in value)
        and (name + value).encode(errors="replace").decode() == name + value
    }


def checksums(environment: Mapping[str, str]) -> str:
    return json.dumps({name: _checksum(value) for name, value in portable(environment).items()})


def set_up_by_pool(environment: Mapping[str, str]) -> set[str]:
    """Returns the names that the pool has set, changed or unset. With no checksums, that is all of them."""
    inherited = json.loads(environment.get(INHERITED, "{}"))
    now = {name: _checksum(value) for name, value in environment.items()}
    return {name for name in now.keys() | inherited.keys() if now.get(name) != inherited.get(name)}


def _checksum(value: str) -> int:
    return zlib.crc32(os.fsencode(value))
