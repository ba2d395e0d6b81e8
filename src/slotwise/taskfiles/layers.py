"""A task's keys, laid over its labels, the command line's flags and the defaults."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from slotwise.model.tasks import Command, Request
from slotwise.parsing.keys import BadKey, shown, suggestion
from slotwise.taskfiles.drafts import Draft, other_bytes
from slotwise.taskfiles.kinds import program_name
from slotwise.taskfiles.task_keys import REQUEST_KEYS, read_command, read_keys

Keys = dict[str, Any]

T = TypeVar("T")
_REMEMBERED = 20_000  # Bounds the caches where every task has other keys.
_SAME_IN_REQUEST = (
    "cpus",
    "time",
    "retries",
    "retry_delay",
    "pools",
    "supervisor",
    "allow_failed",
    "restartable",
    "grace",
)


class Layers:
    """Makes drafts, and reads each distinct set of keys only once."""

    def __init__(self, base: Keys, labels: dict[str, Keys]) -> None:
        self._base, self._labels = base, labels
        self._patterns: dict[str, Draft] = {}
        self._known: dict[str, tuple[Keys, Request]] = {}
        self._requests: dict[tuple[Request, str], Request] = {}

    def draft(self, index: int, entry: object) -> Draft:
        """Returns the draft for one entry of the document. Raises BadKey."""
        run: object
        if isinstance(entry, str):
            run, table = entry, {}
        elif isinstance(entry, dict):
            table = entry.copy()
            run = table.pop("command", None)
        else:
            raise BadKey('a task is a command or a table of keys; write it like {"command": "echo hi"}')
        pattern = (
            self._pattern(table) if "each" in table else _remembered(self._patterns, table, self._pattern)
        )
        try:
            run = read_command(pattern.command.run if run is None else run)
        except ValueError as error:
            raise BadKey(str(error), "command") from None
        command = replace(pattern.command, run=run)
        return replace(
            pattern,
            entry=index,
            request=pattern.request
            if pattern.named
            else self.request(pattern.request, program_name(command)),
            command=command,
        )

    def request(self, like: Request, kind: str) -> Request:
        """Returns the one object for all tasks of this kind that ask like this."""
        request = self._requests.get((like, kind))
        if request is None:
            request = replace(like, kind=kind)
            request = self._requests[like, kind] = self._requests.setdefault((request, kind), request)
        return request

    def _pattern(self, table: Keys) -> Draft:
        """Returns what all entries with these keys have alike, whatever their commands."""
        asked = {key: table.pop(key) for key in list(table) if key in REQUEST_KEYS}
        keys, request = _remembered(self._known, asked, self._with_labels)
        keys = _over(keys, read_keys(table))
        get = keys.get
        command = Command(
            get("command", ""),
            keys["workdir"],
            keys["env"],
            get("shell", ()),
            get("setup", ""),
            get("stdout"),
            get("stderr"),
            outputs=get("outputs", ()),
            limits_threads="cpus" in keys,
        )
        return Draft(
            entry=0,
            request=self.request(request, keys["name"]) if "name" in keys else request,
            command=command,
            priority=get("priority", 1),
            inputs=get("inputs", ()),
            after=get("after", ()),
            after_each=get("after_each", ()),
            rows=get("each"),
            named="name" in keys,
            other_bytes=other_bytes(command, get("inputs", ())),
        )

    def _with_labels(self, table: Keys) -> tuple[Keys, Request]:
        keys, asked = self._base, read_keys(table)
        for label in (keys | asked).get("label", ()):
            if label not in self._labels:
                raise BadKey(
                    f'there is no label "{shown(label)}"; {suggestion(label, self._labels)}', "label"
                )
            keys = _over(keys, self._labels[label])
        return keys | asked, _request(keys | asked)


def _remembered(known: dict[str, T], table: Keys, read: Callable[[Keys], T]) -> T:
    # Unlike equality, the spelling tells 1 from true, and it can be hashed.
    spelling = repr(table) if table else ""
    found = known.get(spelling)
    if found is None:
        if len(known) == _REMEMBERED:
            known.clear()
        found = known[spelling] = read(table)
    return found


def _over(lower: Keys, upper: Keys) -> Keys:
    keys = lower | upper
    if "env" in upper:
        keys["env"] = lower["env"] | upper["env"]
    return keys


def _request(keys: Keys) -> Request:
    """Returns the request that the keys make, with no kind yet."""
    time, memory, gpus = keys.get("time"), keys.get("memory"), keys.get("gpus")
    if time and time.is_formula and time.max is None and "retries" not in keys:
        raise BadKey("this formula has no end; give it `max`, or set `retries`", "time")
    return Request(
        kind="",
        memory=None if memory == "auto" else memory,
        learn_memory=memory == "auto",
        gpus=gpus.count if gpus else 0,
        gpu_type=gpus.type if gpus and gpus.count else None,
        **{key: keys[key] for key in _SAME_IN_REQUEST if key in keys},
    )
