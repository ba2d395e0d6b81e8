"""What an agent and the controller say to each other, as MessagePack over one WebSocket.

The agent dials `AGENT_ROUTE` with its token, sends `Hello` and gets `Welcome`. From then on it sends
`Report`s and gets `Orders`. Both state how things stand, so either may be lost or repeated:

- Assignment keys only grow. An agent takes an assignment only if its key is above `seen`, then raises
  `seen` to `Orders.issued`. So a key up to `seen` that a report does not hold will never start there,
  and the controller may give the task to another worker. That covers lost, recalled and returned ones.
- A report carries every start, growth, result and piece of output that has not been acknowledged. The
  agent sends the next when the last is acknowledged, or after a heartbeat, so a busy controller gets
  few, large reports.
- The agent counts its lease from when it sent the last report that was heard, and the controller from
  when it heard it, so the agent's always ends first.
"""

from msgspec import Struct, msgpack

from slotwise.model.files import Aside, OutputRecord, Stamp
from slotwise.model.resources import Resources
from slotwise.model.tasks import GRACE, Cause, Command, Growth

PROTOCOL = 2
"""Raised by any change to these messages. A controller and an agent work together only if theirs agree."""
AGENT_ROUTE = "/v1/agent"
LARGEST_MESSAGE = 32 * 1024**2  # Bounds what one peer can make the other hold.
USUAL_MESSAGE = 1024**2
"""Bytes of assignments, or of results, past which the next goes in another message."""
LARGEST_ASSIGNMENT = LARGEST_MESSAGE // 2
"""As `weight` counts it. A message that holds one, or its result, then stays within the limit."""
_STAMP_BYTES = 100  # That a result adds to each of its task's paths.

QUEUE_PATIENCE = 1.0
"""Seconds after which an agent drops an assignment that is still waiting for room."""


class Greeting(Struct, frozen=True):
    """The part of `Hello` and `Welcome` that every version can read."""

    protocol: int
    version: str
    refusal: str = ""
    """Set by a controller that will not have this agent, which then prints it and exits."""


class Hello(Greeting, frozen=True, kw_only=True):
    identity: str
    """A secret that the agent draws at its start, by which it is known when it reconnects."""
    pool: str
    job: str | None
    host: str
    size: Resources
    clock: float
    """The agent's wall clock, so that the controller can correct for skew."""
    trouble: str = ""
    """Why its last connection ended."""


class Welcome(Greeting, frozen=True, kw_only=True):
    worker: str
    lease: float
    heartbeat: float
    output_limit: int
    """Bytes kept of each stream of an attempt: the first half and the last half."""
    size: Resources | None = None
    environment: dict[bytes, bytes] | None = None
    """These two replace the agent's own, when a resumed run takes over a worker on its machine."""


class Earlier(Struct, frozen=True):
    """An earlier success of the very same task."""

    outputs: tuple[str, ...]
    """Those that it was the last to make."""
    stamps: dict[str, Stamp]
    began: float


class Files(Struct, frozen=True):
    """What the agent needs to see to an attempt's files."""

    inputs: tuple[str, ...]
    scripts: tuple[str, ...]
    needs_inputs: bool
    outputs: dict[str, OutputRecord]
    tag: str
    """It goes into the names of what the attempt moves aside."""
    earlier: Earlier | None
    state: str
    """The state folder, which no output may touch."""
    saved: str | None = None
    """A restartable task's `Progress.saved`. If that still marks its files, its outputs are left to it."""


class Assignment(Struct, frozen=True):
    """Started in key order, as soon as it fits in the worker's free room."""

    key: int
    task: int
    attempt: int
    given: Resources
    command: Command
    token: str | None = None
    """A supervisor's or a call's, for `SLOTWISE_TOKEN`."""
    files: Files | None = None
    growth: Growth | None = None
    """The sizes through which its memory may rise while it runs. Without them it is held to `given`."""
    grace: float = GRACE
    memory_messages: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    """The caller's."""

    @property
    def weight(self) -> int:
        """Bytes that neither it nor its result exceeds by much."""
        paths = len(self.files.inputs) + len(self.files.outputs) if self.files else 0
        return len(msgpack.encode(self)) + paths * _STAMP_BYTES

    @property
    def is_restartable(self) -> bool:
        return self.files is not None and self.files.saved is not None

    @property
    def continues(self) -> bool:
        return bool(self.files and self.files.saved)


class Orders(Struct, frozen=True, omit_defaults=True):
    heard: int
    """The number of the last report received. It renews the lease."""
    stored: int
    """The number of the last report committed. Its contents may be forgotten."""
    issued: int
    assign: tuple[Assignment, ...] = ()
    recall: tuple[int, ...] = ()
    """Drop these if they have not started."""
    cancel: tuple[int, ...] = ()
    """Drop these, or end their process trees."""
    leave: bool = False


class Start(Struct, frozen=True, array_like=True):
    key: int
    time: float


class Grown(Struct, frozen=True, array_like=True):
    key: int
    memory: int


class Saving(Struct, frozen=True, array_like=True):
    """A restartable task's outputs have been moved aside, so what is there from now on is its own."""

    key: int
    mark: str


class Result(Struct, frozen=True, array_like=True):
    """Sent once the attempt's whole process tree is gone, and never before the last of its output."""

    key: int
    exit_status: int | None
    """128 + N for signal N; 137 and 140 for memory and time kills; 126 or 127 if it could not start."""
    run_time: float
    peak_memory: int | None = None
    cpu_time: float | None = None
    cause: Cause | None = None
    """Memory, time, cancelled or lost, where the agent knows better than the exit status."""
    evidence: str = ""
    stamps: dict[str, Stamp] | None = None
    """Of a success, by pattern: its inputs as it started, and its results as it ended."""
    gave_way: bool = False
    memory_line: str = ""
    """Of a failure: the line of its standard error that one of `memory_messages` matched."""
    outputs: dict[str, OutputRecord] | None = None
    """How the attempt has left them. None if the agent could not see to them."""
    aside: tuple[Aside, ...] = ()
    raised: str = ""
    """The type of the exception that a call raised."""


class Output(Struct, frozen=True, array_like=True):
    key: int
    stream: int
    """1 or 2, or a call's `RESULT_STREAM`."""
    offset: int
    """Where in the stream `data` begins. A gap is output that was cut, also before an empty piece."""
    data: bytes


class Report(Struct, frozen=True, omit_defaults=True):
    number: int
    seen: int
    holding: tuple[int, ...] = ()
    """Keys that are queued, running, or ended with a result not yet acknowledged."""
    starts: tuple[Start, ...] = ()
    output: tuple[Output, ...] = ()
    results: tuple[Result, ...] = ()
    leaving: bool = False
    """The agent was told to stop. It runs nothing now and will start nothing."""
    grown: tuple[Grown, ...] = ()
    saving: tuple[Saving, ...] = ()
