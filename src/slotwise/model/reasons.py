"""Reasons for decisions. Code passes them as values, and only `in_words` makes sentences of them."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, unique
from string import Formatter
from typing import Any

from slotwise.model.units import counted, format_duration


@unique
class Why(Enum):
    """The kinds of reason. A name in lower case is the code in `--json`, and a value is the wording.

    `{n:worker}` reads "3 workers", `{x:duration}` reads "1m30s", and `{x:until}` gives an instant.
    `{start}` and the other moves read
    "starting", or "would start" in a plan that is not carried out.
    """

    # What a plan does to a pool.
    START_FOR_WORK = "{start} {n:worker} for waiting work"
    START_FOR_FLOOR = "{start} {n:worker} for {floor}"
    START_LAST_SLOT = "{start} the one worker that must stay"
    START_NONE = "starting none for {n:waiting task}: {because}"
    WITHDRAW = "{withdraw} {n:unstarted request}"
    WITHDRAW_TO_LAST_SLOT = "{withdraw} all slots but one"
    RELEASE_DRAINED = "{release} {n:drained worker}"
    RELEASE_IDLE = "{release} {n:worker} idle for {seconds:duration} or more"
    RELEASE_EARLY = "{release} {n:idle worker} early, because {because}"
    RELEASE_EXPIRING = "{release} {n:idle worker} about to expire"
    CLOSE_FOR_OPERATOR = "{drain} {n:worker} that an operator named"
    RELEASE_HELD = "{release} {n:idle worker} despite shuffle output, because {because}"
    RELEASE_TO_LAST_SLOT = "{release} {n:worker}; one slot stays"
    REPLACE_IN_LAST_SLOT = "{replace} {n:worker}; one slot stays"
    DRAIN = "{drain} {n:busy worker}, because {because}"
    SPARED = "{n} of them took work meanwhile"
    CANNOT_START = "no more can start: {because}"
    NO_CHANGE = "no change: {counts}"
    NO_CHANGE_IN_LAST_SLOT = "no change: one slot must stay"
    NOTHING_WAITS = "nothing waits for it"
    SPYT_NO_CHANGE = "{n:free worker} and {waiting:waiting application} call for no change"
    SPYT_WINDOW = "{n:free worker}, but `sliding_window_size` holds back the decrease"
    SPYT_TOO_FEW = "{n:free worker}, below `min_free_workers` ({limit})"
    SPYT_TOO_MANY = "{n:free worker}, above `max_free_workers` ({limit})"
    AT_FLOOR = "{floor} is {n}"

    # Why a pool cannot grow.
    STALE = "{problem}"
    BACK_OFF = "resting after: {problem}"
    PROBING = "its workers are not coming up, so it starts one at a time. The last: {problem}"
    SOLD_OUT = "the provider has no room: {problem}"
    OBSERVES = "it only observes, because {because}"
    MAX_WORKERS = "it is at `max_workers` ({n})"
    JOB_COUNT = "it is at its operation's job_count ({n})"
    SCHEDULE = 'its schedule "{cron}" allows {n:worker} now'
    BUDGET = "`controller.max_cost_per_hour` allows no more workers"
    SPYT_STEP = "it grows by SPYT's rule, a step a tick"
    ROOM_SOON = "room should come free before another worker would pay for its boot"
    IN_POOL = 'pool "{pool}": {because}'
    TOO_LARGE = "no pool has workers that hold {need}"
    WOULD_START = 'pool "{pool}" would start workers, but only observes: {because}'

    TAKEN_BY_UNCAPPED = (
        'no worker is started, because application "{application}" ({id}) has no cap and would take it. '
        "End that one, or run it with spark.cores.max or spark.dynamicAllocation.enabled"
    )
    APPLICATION_LIMIT = "no worker is started, because `spark.max_workers_per_application` is {n}"

    # Why a pool must shrink, or cannot.
    OVER_BUDGET = "the cost is above `controller.max_cost_per_hour`"
    OVER_MAXIMUM = "the pool may have only {n} now"
    EMPTYING = "the pool is being emptied"
    FRESH_WORKER_NEEDED = "waiting work needs a worker with more time left"
    ROOM_NEEDED = 'pool "{pool}" needs the room'
    SUSPENDED = "someone else has suspended the operation; it can shrink once they resume it"

    # What an operator has asked for. `state` is "is", or "would be" in a dry run.
    SCALED = "it {state} scaled to {size} {until:until}"
    POOL_PAUSED = "it {state} paused {until:until}"
    DRAINED = "it {state} drained; undo that with `slotwise drain --undo`"
    WORKER_DRAINED = "worker {worker} {state} drained"
    PROTECTED = "worker {worker} {state} protected {until:until}"
    OVERRIDE_SET = "an operator stepped in: {because}"
    OVERRIDE_UNDONE = "an operator undid `{action}`"
    OVERRIDE_ENDED = "this has ended: {because}"
    RELEASE_RATE = "idle, and waits its turn under `max_release_per_minute` ({limit})"

    # Why a pool only observes.
    DRY_RUN = "this is a dry run"
    OBSERVE_MODE = 'its `mode` is "observe"'
    RIVAL = "{rival}"
    COPY = (
        "this state folder is a copy of {home}. To act in that one's place, stop its service for good, "
        "and start this one with --take-over"
    )
    NO_JOB_IDS = (
        "no worker carries a job id, so none could be removed safely. Give the workers the Spark resource "
        "`jobid`: for SPYT 2.6.4 or later, launch with --enable-multi-operation-mode "
        "--autoscaler-period 3650d"
    )

    # Why a worker stays.
    BUSY = "busy"
    DRAINING = "draining"
    TO_DRAIN = "{drain}, because {because}"
    NEEDED = "needed for waiting work"
    IDLE = "idle for {seconds:duration}; `idle_timeout` is {timeout:duration}"
    IDLE_AUTO = "idle for {seconds:duration}; `idle_timeout` is auto, now {timeout:duration}"
    FLOOR = "idle, kept for {floor}"
    EXPECTED_JOB = "the next job of application {application}, which is likely to come soon"
    EXPECTED_RUN = "the next run of application {application}, which is due"
    EXPECTED_ARRIVALS = "new applications, which have lately come often"
    AWAITS_REPLACEMENT = "about to expire, and kept until its replacement is up"
    LAST_SLOT = "it holds the slot that must stay"
    UNMATCHED = "not matched to a job of this pool, so only you can stop it"
    UNREAD = "the reading is stale"
    SPYT_FREE = "free, within `max_free_workers`"
    SPYT_LATER = "free, for a later step"
    RUNS_DRIVER = "runs a driver"
    HELD_IDLE = "held but idle: application {application} keeps it; see {setting}"
    CACHED_DATA = (
        "{held}. It is not reclaimed, since it has cached data, and takes no signal to hand that over"
    )
    RECEIVES_BLOCKS = "{held}. It is not reclaimed, since it takes over the blocks of the others"
    TASKS_RUN_ON = "decommissioned, but tasks of application {application} still run on it"
    SHUFFLE_UNKNOWN = "may hold shuffle files: application {application} has not been read"
    SHUFFLE_FILES = "holds shuffle files of application {application}"
    SHUFFLE_IN_USE = "holds shuffle output that a running job of application {application} may need"
    SHUFFLE_DRIVER_UNREAD = (
        "holds shuffle output that a running job of application {application}, whose driver cannot be read, "
        "may need"
    )
    SHUFFLE_WORTH_KEEPING = (
        "holds shuffle output of application {application}; {seconds:duration} of idling costs as much as "
        "computing it again"
    )
    KEEP_SHUFFLE = "holds shuffle output of application {application}; `keep_shuffle` is {seconds:duration}"

    # Why a task waits.
    HELD = "held, because its priority is below 1; release it with `slotwise priority`"
    DEPENDENCY = "waits for the tasks that it comes after{which}"
    MEASURING = "waits until the sizes of its `inputs` have been read"
    DELAYED = "waits out the delay before a retry"
    RETRY_IN = "will be retried in {seconds:duration}"
    ASSIGNED = "assigned, and about to start"
    ASSIGNED_TO = "assigned to {worker}, and about to start"
    STARTING = "is about to start"
    CANCELLING = "is being cancelled"
    NO_POOL = "{misfit}"
    NOT_HERE = "no task starts here, because {because}"
    STORE_STUCK = "no task starts, because {problem}"
    PAUSED = "no task starts until earlier ones have been stopped"
    BOOTING = 'waits for a booting worker of pool "{pool}"'
    NO_ROOM = "waits for room ({need})"
    RESERVED = "waits for room ({need}), and {worker} is reserved for the first"
    LAST_ROOM = "would take the last room that a supervisor's task could have; raise `max_workers`"
    SUPERVISOR_SHARE = "supervisors hold their share; see `scheduler.supervisor_fraction`"
    OVERLOAD = "overload has cut the limit on running tasks to {n}; it rises after a quiet minute"
    MAX_RUNNING = "at most {n} may run at a time (-j, or `scheduler.max_running`)"
    NO_SERVICE = (
        "waits for the service, which is not running; start it with `slotwise serve` or `run --resume`"
    )
    NOT_ASKED = "wait too; only the first {n:,} are told apart, and `slotwise status` sums up all"

    def __call__(self, **values: object) -> "Reason":
        return Reason(self, values)


@dataclass(frozen=True, slots=True)
class Reason:
    why: Why
    values: Mapping[str, object]

    def __str__(self) -> str:
        return in_words([self])

    @property
    def code(self) -> str:
        return self.why.name.lower()

    def __hash__(self) -> int:
        return hash((self.why.value, *self.values.values()))


Reasons = tuple[Reason, ...]
_MOVES = {
    "start": "starting",
    "release": "releasing",
    "replace": "replacing",
    "withdraw": "withdrawing",
    "drain": "draining",
}
_PLANNED_MOVES = {move: f"would {move}" for move in _MOVES}


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "duration":
            return format_duration(value)
        if format_spec == "until":
            end = (
                "that is undone"
                if value is None
                else time.strftime("%d %b %H:%M:%S %Z", time.localtime(value))
            )
            return f"until {end}"
        return counted(value, format_spec) if format_spec[:1].isalpha() else format(value, format_spec)


def in_words(reasons: Iterable[Reason], *, planned: bool = False) -> str:
    """Returns one sentence. `planned` words its moves as what would be done."""
    moves = _PLANNED_MOVES if planned else _MOVES
    return "; ".join(_Wording().format(each.why.value, **moves, **each.values) for each in reasons)


def codes(reasons: Iterable[Reason]) -> tuple[str, ...]:
    """Returns the reasons' codes, each followed by that of its own cause."""
    found: list[str] = []
    for reason in reasons:
        cause = reason.values.get("because")
        found += [reason.code, *codes([cause] if isinstance(cause, Reason) else [])]
    return tuple(found)
