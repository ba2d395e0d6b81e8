"""What an Executor and the process of one of its calls say to each other. Only they unpickle anything.

The input is three pickles: a `Caller`, the function, and its arguments. The process fetches it from
`INPUT_ROUTE`. The result goes to the agent as a third stream, so that nothing printed can get into it.
It ends with a `Trailer`, since a pickle can fail when half of it has been written.
"""

import json
import sys
from typing import Literal, NamedTuple

LARGEST_PICKLE = 128 * 1024**2
"""Of a call's function with its arguments, and of its result. The controller holds one whole as it passes."""
RESULT_STREAM = 3
RESULT_DESCRIPTOR = 47  # Above those that a `setup` would name, and within any limit on open files.
LARGEST_RESULT = 2 * LARGEST_PICKLE + 1024**2
"""A result that proved too large, then an exception, then the trailer."""
INPUT_ROUTE = "/v1/calls/input"
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
"""Pickled code runs only where this is the same."""

_LENGTH_BYTES = 8


class Caller(NamedTuple):
    python: str
    later_path: list[str]
    """Where it finds its own modules when no installed one has the name."""
    is_supervisor: bool


class Trailer(NamedTuple):
    kind: Literal["value", "exception", "problem"]
    start: int
    """Of the pickle, which ends at the trailer. A problem has none."""
    text: str
    """An exception's traceback, or the problem."""

    def packed(self) -> bytes:
        data = json.dumps(self).encode()
        return data + len(data).to_bytes(_LENGTH_BYTES)


def unpack_result(result: bytes) -> tuple[Trailer, memoryview] | None:
    """The trailer and the pickle. None if the process did not write it all."""
    end = len(result) - _LENGTH_BYTES - int.from_bytes(result[-_LENGTH_BYTES:])
    try:
        trailer = Trailer(*json.loads(result[end:-_LENGTH_BYTES])) if end >= 0 else None
    except (ValueError, TypeError):
        return None
    return trailer and (trailer, memoryview(result)[trailer.start : end])
