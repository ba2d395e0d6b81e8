"""A Snakemake job as a slotwise task."""

import math
import re
from typing import Any, NamedTuple

from slotwise import Task
from snakemake_executor_plugin_slotwise.resources import Needs

MB, _MIB = 10**6, 2**20  # Snakemake's megabyte, and slotwise's.
_LEAST_MEMORY_MB = 150  # Each job runs under a Snakemake of its own, which takes about 100.
_MOST_TIME_FACTOR = 8  # Three doublings. Memory ends at the largest worker, but time has no such end.
_has_placeholder = re.compile(r"(?<!\$)\{[\w .-]+\}").search
_USERS_OVERRIDES = re.compile(r"--set-resources(?: base64//\S+)+")


class Sizes(NamedTuple):
    memory_mb: int = 0
    seconds: int = 0
    """0 where there is none."""

    @property
    def memory_mib(self) -> int:
        return math.ceil(self.memory_mb * MB / _MIB)


def sizes_of(needs: Needs, reached: Sizes) -> Sizes:
    """What the rule asks for, or what an earlier try of the job grew to."""
    return Sizes(
        needs.memory_mb and max(needs.memory_mb, _LEAST_MEMORY_MB, reached.memory_mb),
        max(needs.seconds, reached.seconds),
    )


def script(job: Any, line: str, sizes: Sizes, cpus: int) -> str:
    """`line` runs the job. The sizes that an attempt is given are added, so that the rule sees those."""
    given = []
    if sizes.memory_mb:
        # In proportion, so that rounding does not change the number that the rule asked for.
        start = sizes.memory_mib
        given.append(f"mem_mb=$((${{SLOTWISE_MEMORY_MB:-{start}}} * {sizes.memory_mb} / {start}))")
    if sizes.seconds:
        given.append(f"runtime=$((${{SLOTWISE_TIME:-{sizes.seconds}}} / 60))")
    # A group's sizes are a sum over its jobs, which says nothing of one.
    if given and not job.is_group():
        # Of a repeated flag only the last counts.
        users = _USERS_OVERRIDES.search(line)
        line += f" {users[0] if users else '--set-resources'} " + " ".join(
            f"{job.name}:{each}" for each in given
        )
    return f"{line} --cores {cpus}\n" if cpus < job.threads else f"{line}\n"


def task_of(job: Any, script_file: str, sizes: Sizes, needs: Needs) -> Task:
    gpus, model = needs.gpus, needs.gpu_model
    wildcards = {} if job.is_group() else {key: str(value) for key, value in job.wildcards.items()}
    # They label the task, unless its path would be taken for a placeholder.
    is_safe = not _has_placeholder(script_file)
    return Task(
        ["bash", script_file],
        name=job.groupid if job.is_group() else job.name,
        each=[wildcards] if wildcards and is_safe else None,
        cpus=needs.cpus,
        memory={"start": f"{sizes.memory_mib}MB", "times": 2} if sizes.memory_mb else None,
        time={"start": sizes.seconds, "times": 2, "max": _MOST_TIME_FACTOR * sizes.seconds}
        if sizes.seconds
        else None,
        gpus={"count": gpus, "type": model} if gpus and model else gpus or None,
        pools=needs.pools or None,
    )
