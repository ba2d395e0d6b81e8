"""Slurm's variables as a task sees them: they describe the task, and size the steps that it starts."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from slotwise.agent.cgroups import positive
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB

_OF_THE_WORKER = re.compile(
    rb"SLURM_(MEM_PER_|NTASKS_PER_|CPUS_PER_|TRES_PER_|GPUS|CPU_BIND|MEM_BIND|STEP|SRUN_COMM_|EXACT|OVERLAP)"
    rb"|SRUN_CPUS_PER_TASK|PMIX?_(?!MCA_|FANOUT|TIME)"
)
"""The worker's size, and what ties it to a step that it runs in."""
_ONE_TASK = {
    **dict.fromkeys((b"SLURM_NTASKS", b"SLURM_NPROCS", b"SLURM_TASKS_PER_NODE"), b"1"),
    **dict.fromkeys((b"SLURM_NNODES", b"SLURM_JOB_NUM_NODES"), b"1"),
    **dict.fromkeys((b"SLURM_PROCID", b"SLURM_LOCALID", b"SLURM_GTIDS"), b"0"),
}
_CPUS = b"SLURM_CPUS_PER_TASK", b"SLURM_CPUS_ON_NODE", b"SLURM_JOB_CPUS_PER_NODE"
_PROLOG = os.fsencode(Path(__file__).with_name("slurm_prolog.sh"))


class SlurmJob:
    """The job that a worker runs in, as the worker's own variables describe it."""

    def __init__(self, variables: Mapping[bytes, bytes]) -> None:
        def number(name: bytes) -> int:
            return positive(os.fsdecode(variables.get(name, b"")))

        self._cpus = number(b"SLURM_CPUS_ON_NODE")
        self._megabytes = number(b"SLURM_MEM_PER_NODE") or number(b"SLURM_MEM_PER_CPU") * self._cpus
        self._gpus = variables[b"SLURM_JOB_ID"] + b":" + variables.get(b"CUDA_VISIBLE_DEVICES", b"")
        self._is_in_step = b"SLURM_STEP_ID" in variables
        self._common = {name: value for name, value in variables.items() if not _OF_THE_WORKER.match(name)}
        self._common |= _ONE_TASK

    def variables_of(self, given: Resources, gpus: str) -> dict[bytes, bytes]:
        """Returns the worker's variables, with the task's size in place of the job's."""
        # A local pool may declare more than the job has, and srun refuses a step of that size.
        cpus = b"%d" % _at_most(math.ceil(given.cpus), self._cpus)
        variables = self._common | dict.fromkeys(_CPUS, cpus)
        # With 0 a step may use all the job's memory, and keeps none of it from other steps.
        megabytes = 0 if given.memory is None else max(1, given.memory // MB)
        variables[b"SLURM_MEM_PER_NODE"] = b"%d" % _at_most(megabytes, self._megabytes)
        if given.gpus or given.millicpus % CPU or self._is_in_step:
            # Slurm cannot be told which GPUs to give, shares out whole CPUs only, and has none left if a
            # step around the worker holds them. So these steps share the whole job.
            variables[b"SLURM_OVERLAP"] = b"1"
        else:
            variables |= {b"SLURM_EXACT": b"1", b"SRUN_CPUS_PER_TASK": cpus}
        if given.gpus:
            variables[b"SLURM_GPUS_ON_NODE"] = b"%d" % given.gpus
            variables[b"SLURM_SLOTWISE_JOB_GPUS"] = self._gpus
            variables[b"SLURM_SLOTWISE_TASK_GPUS"] = os.fsencode(gpus)
            variables.setdefault(b"SLURM_TASK_PROLOG", _PROLOG)
        else:
            variables[b"SLURM_STEP_GRES"] = b"none"
        return variables


def _at_most(wanted: int, limit: int) -> int:
    """`limit` is 0 where it is not known."""
    return min(wanted, limit or wanted)
