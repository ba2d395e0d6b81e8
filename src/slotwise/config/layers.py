"""A task's keys, laid over its labels, the command line's flags and the defaults."""

from typing import Any

from msgspec.structs import replace

from slotwise.config.drafts import Draft, program_name
from slotwise.config.keys import BadKey, shown, suggestion
from slotwise.config.task_keys import REQUEST_KEYS, read_command, read_keys
from slotwise.model.tasks import Command, Request

Keys = dict[str, Any]

_CACHED_SETS = 100_000
_SAME_IN_REQUEST = ("cpus", "time", "retries", "retry_delay", "pools", "supervisor", "allow_failed")


class Layers:
    """Makes drafts, and reads each distinct set of resource keys only once."""

    def __init__(self, base: Keys, labels: dict[str, Keys]) -> None:
        self._base, self._labels = base, labels
        self._known: dict[str, tuple[Keys, Request]] = {}
        self._requests: dict[tuple[Request, str], Request] = {}

    def draft(self, index: int, entry: object) -> Draft:
        """Raises BadKey."""
        asked: Keys = {}
        own: Keys = {}
        if isinstance(entry, dict):
            for key, value in entry.items():
                (asked if key in REQUEST_KEYS else own)[key] = value
            run = own.pop("command", None)
        elif isinstance(entry, str):
            run = entry
        else:
            raise BadKey('a task is a command or a table of keys; write it like {"command": "echo hi"}')
        keys, request = self._shared(asked)
        if own:
            keys = _over(keys, read_keys(own))
        try:
            run = keys["command"] if run is None and "command" in keys else read_command(run)
        except ValueError as error:
            raise BadKey(str(error), "command") from None
        get = keys.get
        name = get("name")
        return Draft(
            index,
            self.request(request, name or program_name(run)),
            Command(
                run,
                keys["workdir"],
                keys["env"],
                get("shell", ()),
                get("setup", ""),
                get("stdout"),
                get("stderr"),
            ),
            get("priority", 1),
            get("inputs", ()),
            get("after", ()),
            get("after_each", ()),
            get("each"),
            name is not None,
        )

    def request(self, like: Request, kind: str) -> Request:
        """The one object for all tasks of this kind that ask like this."""
        request = self._requests.get((like, kind))
        if request is None:
            request = replace(like, kind=kind)
            request = self._requests[like, kind] = self._requests.setdefault((request, kind), request)
        return request

    def _shared(self, asked: Keys) -> tuple[Keys, Request]:
        spelling = repr(asked) if asked else ""
        if spelling not in self._known:
            if len(self._known) == _CACHED_SETS:
                self._known.clear()
            keys = self._with_labels(read_keys(asked))
            self._known[spelling] = keys, _request(keys)
        return self._known[spelling]

    def _with_labels(self, asked: Keys) -> Keys:
        keys = self._base
        for label in asked.get("label", keys.get("label", ())):
            if label not in self._labels:
                raise BadKey(
                    f'there is no label "{shown(label)}"; {suggestion(label, self._labels)}', "label"
                )
            keys = _over(keys, self._labels[label])
        return keys | asked


def _over(lower: Keys, upper: Keys) -> Keys:
    keys = lower | upper
    if "env" in upper:
        keys["env"] = lower["env"] | upper["env"]
    return keys


def _request(keys: Keys) -> Request:
    """The request, but for its kind."""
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
