"""What an Executor and the process of one of its calls say to each other. Only they unpickle anything.

The input is three pickles of plain values: a `Caller`, and the `Packed` function and arguments. The process
fetches it from `INPUT_ROUTE`. The result goes to the agent as a third stream, so that nothing printed can get
into it. It ends with a `Trailer`, since a pickle can fail when half of it has been written.
"""

import json
import sys
from typing import Literal, NamedTuple

LARGEST_PICKLE = 128 * 1024**2
"""Of a call's function with its arguments, and of its result. The controller holds one whole as it passes."""
RESULT_STREAM = 3
RESULT_DESCRIPTOR = 47  # Above those that a `setup` would name, and within any limit on open files.
LARGEST_RESULT = 2 * LARGEST_PICKLE + 2 * 1024**2
"""A result that proved too large, then an exception, then the trailer."""
INPUT_ROUTE = "/v1/calls/input"
OBJECTS_ROUTE = "/v1/calls/objects"
TICKET_HEADER = "Slotwise-Ticket"
CLIENT_HEADER = "Slotwise-Client"
ARGV_VARIABLE = "SLOTWISE_CALLER_ARGV"
"""The caller's `sys.argv` as JSON, for a fork server, whose imports may read it."""
CACHE_VARIABLE = "SLOTWISE_OBJECT_CACHE"
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
"""Pickled code runs only where this is the same."""
_LENGTH_BYTES = 8
_NAME_BYTES = 100  # Of an exception's type. They end the result, where the agent finds them.


class Packed(NamedTuple):
    """Some pickles that share one memo, of which the last is the value.

    A large part is an *object*: it travels once however many calls need it, and is named here by its digest.
    """

    count: int  # type: ignore[assignment]
    parts: tuple[bytes | str, ...]
    buffers: tuple[str, ...]
    """The data of large arrays, which are mapped into memory instead of being read."""


class Module(NamedTuple):
    """One of the caller's own modules, as the caller has it."""

    file: str
    stamp: tuple[int, int] | None
    """The size and the modification time of the file. None if it no longer holds what the caller loaded."""
    source: bytes
    state: dict[str, tuple[Packed, bool]]
    """The values of its variables, each with whether it replaces whatever importing the module gives."""


class Caller(NamedTuple):
    python: str
    later_path: list[str]
    """Where it finds its own modules when no installed one has the name."""
    argv: list[str]
    modules: Packed
    """A `Module` for each name."""


class Ticket(NamedTuple):
    """What the service tells a call beside its input."""

    number: int
    seed: str
    """Its generators are seeded from these two."""
    submitted: float
    objects: str
    """The service's folder of objects, which a worker may be able to read."""
    is_supervisor: bool


class Raised(NamedTuple):
    """A warning."""

    message: str
    categories: list[tuple[str, str]]
    """The module and name of its category, and then of those that it derives from."""
    file: str
    line: int


class Trailer(NamedTuple):
    kind: Literal["value", "exception", "problem"]
    start: int
    """Of the pickle, which ends at the trailer. A problem has none."""
    text: str
    """An exception's traceback, or the problem."""
    warnings: list[Raised]

    def packed(self, exception: str) -> bytes:
        data = json.dumps(self).encode()
        return (
            data
            + len(data).to_bytes(_LENGTH_BYTES)
            + exception.encode()[:_NAME_BYTES].rjust(_NAME_BYTES, b"\0")
        )


def exception_named_in(tail: bytes) -> str:
    """Returns the type of what a call raised, from the end of its result."""
    name = tail[-_NAME_BYTES:].lstrip(b"\0").decode(errors="ignore")
    return name if name.isidentifier() and tail[-_NAME_BYTES:].startswith(b"\0") else ""


def unpack_result(result: bytes) -> tuple[Trailer, memoryview] | None:
    """Returns the trailer and the pickle. None if the process did not write it all."""
    stop = len(result) - _NAME_BYTES - _LENGTH_BYTES
    end = stop - int.from_bytes(result[stop : stop + _LENGTH_BYTES])
    try:
        trailer = Trailer(*json.loads(result[end:stop])) if end >= 0 else None
    except (ValueError, TypeError):
        return None
    return trailer and (trailer, memoryview(result)[trailer.start : end])
