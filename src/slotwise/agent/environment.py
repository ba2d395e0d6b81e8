"""The environment variables that a task is given."""

import os
import sysconfig
from collections.abc import Mapping, Sequence

from slotwise.agent.slurm_variables import SlurmJob
from slotwise.model.environments import INHERITED, set_up_by_pool
from slotwise.model.messages import Assignment
from slotwise.model.open_files import ORIGINAL_LIMIT
from slotwise.model.units import MB

# The agent's secrets, and what it may have inherited from a task of another slotwise.
_WITHHELD = {
    "SLOTWISE_AGENT_TOKEN",
    "SLOTWISE_TOKEN",
    "SLOTWISE_MEMORY_MB",
    "SLOTWISE_TIME",
    ORIGINAL_LIMIT,
    INHERITED,
}
_WITHHELD_PREFIX = "YT_SECURE_VAULT"
TEMPORARY = (b"TMPDIR", b"TMP", b"TEMP")
"""The variables that name the temporary folder."""
_THREADS = (
    b"OMP_NUM_THREADS",
    b"OPENBLAS_NUM_THREADS",
    b"GOTO_NUM_THREADS",
    b"MKL_NUM_THREADS",
    b"BLIS_NUM_THREADS",
    b"VECLIB_MAXIMUM_THREADS",
    b"NUMEXPR_NUM_THREADS",
)


class Environments:
    """Builds tasks' environments, in bytes, so that the worker's own variables are encoded only once."""

    def __init__(self, inherited: Mapping[str, str], url: str, authority: str | None) -> None:
        self.base: dict[bytes, bytes] = {}
        self.inherit(inherited)
        self._service = {"SLOTWISE_URL": url} | ({"SLOTWISE_AUTHORITY": authority} if authority else {})

    def inherit(self, inherited: Mapping[str, str]) -> None:
        # The provider finds a job's processes by its id, so that stays.
        job = {name: value for name, value in self.base.items() if name == b"SLOTWISE_JOB_ID"}
        self._set_up = set_up_by_pool(inherited)
        passed_on = (
            name for name in inherited if name not in _WITHHELD and not name.startswith(_WITHHELD_PREFIX)
        )
        self.base = _encoded({name: inherited[name] for name in passed_on if name}) | job
        self._slurm = SlurmJob(self.base) if b"SLURM_JOB_ID" in self.base else None

    def of(self, assignment: Assignment, gpus: Sequence[str] | None) -> dict[bytes, bytes]:
        """`gpus` is None on a worker that has none to hand out."""
        given, command = assignment.given, assignment.command
        devices = ",".join(filter(None, gpus or ()))
        base = self._slurm.variables_of(given, devices) if self._slurm else self.base
        callers = {name: value for name, value in assignment.environment.items() if name not in self._set_up}
        variables = base | _encoded(callers | command.env) if callers or command.env else base.copy()
        variables[b"PWD"] = os.fsencode(command.workdir)
        variables[b"SLOTWISE_TASK_ID"] = b"%d" % assignment.task
        variables[b"SLOTWISE_ATTEMPT"] = b"%d" % assignment.attempt
        variables[b"SLOTWISE_CPUS"] = b"%a" % given.cpus
        if command.limits_threads:
            # The others would override the user's own OMP_NUM_THREADS, so they follow it.
            threads = variables.get(_THREADS[0], b"%d" % max(1, given.cpus)).partition(b",")[0]
            variables = dict.fromkeys(_THREADS, threads) | variables
        if given.memory is not None:
            variables[b"SLOTWISE_MEMORY_MB"] = b"%d" % (given.memory // MB)
        if given.time is not None:
            variables[b"SLOTWISE_TIME"] = b"%d" % given.time
        if gpus is not None:
            variables[b"CUDA_VISIBLE_DEVICES"] = os.fsencode(devices)
        if assignment.token is not None:
            path = os.pathsep.join([search_path(variables), sysconfig.get_path("scripts")])
            variables |= _encoded(self._service | {"SLOTWISE_TOKEN": assignment.token, "PATH": path})
        return variables


def with_temporary_folder(
    variables: dict[bytes, bytes], folder: str, env: Mapping[str, str]
) -> dict[bytes, bytes]:
    """Returns the variables with TMPDIR set. TMP and TEMP follow if set, unless `env` sets them."""
    followers = (name for name in TEMPORARY if name in variables and name.decode() not in env)
    return variables | dict.fromkeys((b"TMPDIR", *followers), os.fsencode(folder))


def search_path(variables: Mapping[bytes, bytes]) -> str:
    return os.fsdecode(variables.get(b"PATH", os.defpath))


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
