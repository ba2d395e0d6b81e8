"""What squeue's rows mean."""

import math
import re
from dataclasses import dataclass

from slotwise.model.jobs import Ending, Job, JobState
from slotwise.providers.protocol import UnavailableError

FORMAT = "%i|%T|%V|%k|%r"
_ROW = re.compile(r"(\d+)\|([A-Z_]+)\|(\d+)\|(.*)\|(.*)")
_QUEUED = {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
POWERING_UP = "CONFIGURING"
"""The job has its node, and its script starts once that has booted."""
_ENDINGS = {
    "COMPLETED": Ending.EXITED,
    "FAILED": Ending.EXITED,
    "OUT_OF_MEMORY": Ending.MEMORY,
    "CANCELLED": Ending.PREEMPTED,
    "PREEMPTED": Ending.PREEMPTED,
    "REVOKED": Ending.PREEMPTED,
    "TIMEOUT": Ending.EXPIRED,
    "DEADLINE": Ending.EXPIRED,
    "BOOT_FAIL": Ending.CANNOT_START,
}
# Limits on one job never lift, while those on a user or a group lift as other jobs end.
# A reason may be a sentence, with spaces or with underscores.
_NEVER = {
    "Check the pool's size and `lifetime` against the limits of its partition and QOS.": re.compile(
        r"PartitionConfig|PartitionTimeLimit|MaxMemPerLimit|QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"
    ),
    "Check the provider's `account`, `qos` and `partition`.": re.compile(
        r"Invalid(Account|QOS)|(QOS|Account)NotAllowed|.*use.this.partition.*"
    ),
    "Check the provider's `options`.": re.compile(r"BadConstraints|DependencyNeverSatisfied"),
    "Its launch failed on the node, so see slurmd's log there.": re.compile(
        r"JobHoldMaxRequeue|.*requeued.held"
    ),
}
_NOT_FOR_ROOM = {"None", "BeginTime", "Dependency", "JobHeldUser"}
"""Reasons to wait that say nothing of how full the cluster is."""


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    state: str
    submitted: int
    tag: str
    reason: str

    @property
    def can_never_start(self) -> bool:
        return self.state == "PENDING" and bool(self._remedy)

    @property
    def _remedy(self) -> str:
        return next((remedy for remedy, reasons in _NEVER.items() if reasons.fullmatch(self.reason)), "")

    @property
    def waits_for_room(self) -> bool:
        return self.state == "PENDING" and self.reason not in _NOT_FOR_ROOM and not self.can_never_start

    @property
    def job(self) -> Job:
        reason = "" if self.reason == "None" else self.reason
        if self.can_never_start:
            detail = f"Slurm will never start it ({reason}). {self._remedy}"
            return Job(self.id, JobState.ENDED, Ending.CANNOT_START, detail)
        if self.state in _QUEUED:
            return Job(self.id, JobState.PENDING, detail=reason)
        if self.state == POWERING_UP:
            return Job(self.id, JobState.PENDING, detail="Its node is powering up.")
        if self.state in ("COMPLETING", "STAGE_OUT"):
            return Job(self.id, JobState.STOPPING)
        if self.state == "NODE_FAIL":
            # Slurm has only lost touch with the node. The worker may well be running there.
            return Job(self.id, JobState.STOPPING, Ending.UNREACHABLE, "Slurm reports NODE_FAIL.")
        if self.state in _ENDINGS:
            detail = f"Slurm reports {self.state} ({reason})." if reason else f"Slurm reports {self.state}."
            return Job(self.id, JobState.ENDED, _ENDINGS[self.state], detail)
        # Also suspended jobs, and any state of a later Slurm: nothing says that they are gone.
        return Job(self.id, JobState.RUNNING)


def parse_rows(output: str) -> list[Row]:
    """Returns the jobs, oldest first. `output` is in `FORMAT`, with times as epoch seconds."""
    rows = []
    for line in filter(None, map(str.strip, output.splitlines())):
        if not (found := _ROW.fullmatch(line)):
            raise UnavailableError(f"squeue printed a line that is not a job: {line[:200]}")
        rows.append(Row(found[1], found[2], int(found[3]), found[4], found[5]))
    return sorted(rows, key=lambda row: (row.submitted, int(row.id)))


def time_limit(text: str) -> float:
    """Returns the seconds of a limit as Slurm prints it: `30:00`, `8:00:00`, `2-00:00:00` or a word."""
    parts = map(int, reversed(re.findall(r"\d+", text)))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)) or math.inf
