"""An Executor's calls, checked as any tasks are and made a submission."""

import dataclasses
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slotwise.model.errors import InputError
from slotwise.model.tasks import Call, Submission
from slotwise.taskfiles.submissions import build_submission


class _Document(Struct, forbid_unknown_fields=True):
    workdir: str
    keys: dict[str, Any]
    """Task keys, for all the calls."""
    calls: list[tuple[str, str, Call]]
    """Each with its function's name, and its place in its `map` if it has one."""
    pickles: list[bytes] = []
    objects: list[str] = []
    environment: dict[str, str] = {}


def build_calls(body: bytes) -> Submission:
    """Returns the submission that a MessagePack body describes. Raises InputError."""
    try:
        document = msgspec.msgpack.decode(body, type=_Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the request is not an Executor's: {error}") from None
    if misplaced := document.keys.keys() & {"command", "each", "after", "after_each"}:
        raise InputError(f"the Executor: a call takes no `{min(misplaced)}`; leave it out")
    names = list(dict.fromkeys(name for name, _, _ in document.calls))
    tasks = [{"name": document.keys.get("name", name), "command": [f"{name}(…)"]} for name in names]
    checked = build_submission(
        {"source": "the Executor", "workdir": document.workdir, "defaults": document.keys, "tasks": tasks}
    )
    if any(task.claims for task in checked.tasks):
        raise InputError("the Executor: all its calls would write the same `outputs`, `stdout` or `stderr`")
    patterns = dict(zip(names, checked.tasks, strict=True))
    calls = [
        replace(
            patterns[name],
            command=replace(patterns[name].command, call=call, limits_threads=True),
            each={"item": items} if items else {},
        )
        for name, items, call in document.calls
    ]
    return dataclasses.replace(
        checked,
        tasks=calls,
        pickles=document.pickles,
        objects=document.objects,
        environment=document.environment,
    )
