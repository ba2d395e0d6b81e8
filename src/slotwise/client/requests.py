"""Submits calls to the service, with the objects that it does not have yet."""

import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from slotwise.client.caller import Snapshot
from slotwise.client.connection import Connection
from slotwise.client.packing import Object, Pickled
from slotwise.client.values import as_utf8
from slotwise.model.calls import OBJECTS_ROUTE
from slotwise.model.tasks import Call
from slotwise.model.units import MB

MOST_BYTES = 32 * MB  # In one request. A larger call or object goes alone.


@dataclass(frozen=True, slots=True)
class Context:
    """What the calls of one request have alike."""

    keys: Mapping[str, object]
    workdir: str
    environment: Mapping[str, str]
    caller: Snapshot


@dataclass(frozen=True, slots=True)
class UnsentCall:
    name: str
    items: str
    """Its place in its `map`, if it has one."""
    number: int
    function: Pickled
    arguments: Pickled
    context: Context

    @property
    def size(self) -> int:
        return self.function.new_bytes + self.arguments.new_bytes


def check(connection: Connection, keys: Mapping[str, object], workdir: str) -> int:
    """Raises InputError if calls with these keys would be refused. Returns the most CPUs there are."""
    document = {"workdir": workdir, "keys": keys, "calls": [("call", "", Call(0, 0, "", ""))]}
    return int(connection.post("/v1/calls/check", msgspec.msgpack.encode(document))["cpus"])


def submit(connection: Connection, calls: Sequence[UnsentCall], key: str) -> Any:
    """Returns the service's answer. Repeating this with the same key submits nothing twice."""
    context = calls[0].context
    needed = (each for call in calls for part in (call.function, call.arguments) for each in part.objects)
    objects = {each.digest: each for each in (*context.caller.objects, *needed)}
    # The seed is not in the body, by which a retried supervisor's request is known to be the same.
    body, seed = _body(calls, sorted(objects)), context.caller.seed
    while missing := (answer := connection.submit(body, key, "/v1/calls", seed=seed)).get("missing"):
        for part in _in_parts([objects[digest] for digest in missing]):
            connection.post(OBJECTS_ROUTE, msgspec.msgpack.encode(part))
    return answer


def _body(calls: Sequence[UnsentCall], objects: list[str]) -> bytes:
    context, entries = calls[0].context, []
    positions = {context.caller.data: 0}
    """Pickles that are alike, such as a function's, are sent once."""
    for each in calls:
        function, arguments = (
            positions.setdefault(pickle.dumps(part.packed), len(positions))
            for part in (each.function, each.arguments)
        )
        call = Call(
            function,
            arguments,
            python=as_utf8(sys.executable),
            package=as_utf8(__file__),
            modules=tuple(sorted(each.function.modules | each.arguments.modules)),
            path=tuple(map(as_utf8, context.caller.path)),
            needs_workdir="workdir" in context.keys,
            number=each.number,
        )
        entries.append((each.name, each.items, call))
    shared = {"workdir": context.workdir, "keys": context.keys, "environment": context.environment}
    return msgspec.msgpack.encode(shared | {"calls": entries, "pickles": list(positions), "objects": objects})


def _in_parts(objects: list[Object]) -> Iterator[list[bytes]]:
    part, size = list[bytes](), 0
    for each in objects:
        if part and size + len(each.data) > MOST_BYTES:
            yield part
            part, size = [], 0
        part.append(each.data)
        size += len(each.data)
    yield part
