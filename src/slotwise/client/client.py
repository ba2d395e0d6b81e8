"""The public client."""

import json
import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from slotwise.client.connection import Connection, poll_interval
from slotwise.client.logs import read_output
from slotwise.model.errors import InputError

Growing = str | float | Sequence[str | float] | Mapping[str, str | float]
"""One size, a ladder, or a formula such as `{"start": "3GB", "add": "3GB"}`."""


@dataclass(frozen=True)
class Task:
    """The keys of a task file's `[[task]]`. `each` takes rows, or a table of lists for their product."""

    command: str | Sequence[str]
    _: KW_ONLY
    name: str | None = None
    cpus: Growing | None = None
    memory: Growing | None = None
    time: Growing | None = None
    gpus: int | Mapping[str, int | str] | None = None
    retries: int | Mapping[int | str, int] | None = None
    retry_delay: str | float | None = None
    priority: int | None = None
    each: Sequence[Mapping[str, object]] | Mapping[str, Sequence[object]] | None = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    after: Sequence[str] | None = None
    after_each: Sequence[str] | None = None
    allow_failed: bool | None = None
    supervisor: bool | None = None
    restartable: bool | None = None
    grace: str | float | None = None
    pools: Sequence[str] | None = None
    env: Mapping[str, str] | None = None
    workdir: str | None = None
    shell: str | Sequence[str] | None = None
    setup: str | None = None
    stdout: str | None = None
    stderr: str | None = None


class Client:
    """Talks to a running service. Methods raise `InputError`, `DeniedError` or `UnreachableError`.

    Wherever tasks are named, each is an id, a kind (`"align"`) or a kind and a value (`"align:S042"`).
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, state: str | os.PathLike[str] | None = None
    ) -> None:
        """With no arguments: the service that started this supervisor, else that of `.slotwise`."""
        self._connection = Connection.find(None if state is None else Path(state), url, token)

    def submit(self, tasks: Task | Iterable[Task], *, fail_fast: bool = False, key: str | None = None) -> int:
        """Submit all or none, and return the batch's id. Repeating a `key` returns the same batch."""
        tables = [
            {name: value for name, value in vars(task).items() if value is not None}
            for task in ([tasks] if isinstance(tasks, Task) else tasks)
        ]
        document = {"workdir": str(Path.cwd()), "tasks": tables, "fail_fast": fail_fast}
        accepted = self._connection.submit(document, key)
        for warning in (*accepted.get("notes", ()), *accepted.get("warnings", ())):
            warnings.warn(warning, stacklevel=2)
        return int(accepted["batch"])

    def wait(
        self, *tasks: int | str, batch: int | None = None, timeout: float | None = None
    ) -> dict[str, int]:
        """Wait until the tasks have ended, and count them by status. Raises `TimeoutError`."""
        began = time.monotonic()
        while True:
            counts: dict[str, int] = self._connection.get("/v1/progress", task=tasks, batch=batch)["tasks"]
            waited = time.monotonic() - began
            if not (left := counts["waiting"] + counts["held"] + counts["running"]):
                return counts
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"{left} tasks had not ended after {timeout:g}s")
            time.sleep(poll_interval(waited))

    def cancel(self, *tasks: int | str, batch: int | None = None) -> int:
        """Returns how many had not ended yet."""
        return int(self._connection.post("/v1/cancel", {"tasks": tasks, "batch": batch})["tasks"])

    def priority(self, *tasks: int | str, to: int, batch: int | None = None) -> int:
        """Returns how many had not started yet."""
        return int(
            self._connection.post("/v1/priority", {"tasks": tasks, "batch": batch, "priority": to})["tasks"]
        )

    def retry(
        self,
        *tasks: int | str,
        batch: int | None = None,
        memory: str | Sequence[str] | None = None,
        time: str | float | Sequence[str | float] | None = None,
    ) -> int:
        """Run failed and cancelled tasks again, with what was skipped for them. Returns how many in all."""
        answer = self._connection.post(
            "/v1/retry", {"tasks": tasks, "batch": batch, "memory": memory, "time": time}
        )
        for warning in answer["warnings"]:
            warnings.warn(warning, stacklevel=2)
        return int(answer["tasks"])

    def drain(self, *names: str, undo: bool = False) -> None:
        """Close the named workers or pools, or with no names every pool."""
        self._connection.post("/v1/drain", {"names": names, "undo": undo})

    def status(self) -> dict[str, Any]:
        """As `slotwise status --json`."""
        return dict(self._connection.get("/v1/status"))

    def why(self, task: int | str) -> str:
        """Why the task, or the first of those named, stands where it does."""
        return str(self._connection.get("/v1/why", task=task, limit=1)["tasks"][0]["reason"])

    def logs(
        self, task: int, *, attempt: int | None = None, stream: Literal["stdout", "stderr"] | None = None
    ) -> str:
        """What the task's last attempt printed: to one stream, or by default to both together."""
        if (wanted := {None: (1, 2), "stdout": (1,), "stderr": (2,)}.get(stream)) is None:
            raise InputError(f'`stream` is "stdout" or "stderr", not {stream!r}')

        def page(attempt: int | None, after: int) -> dict[str, Any]:
            return dict(self._connection.get(f"/v1/tasks/{int(task)}/logs", attempt=attempt, after=after))

        pieces = read_output(page, attempt, follow=False)
        return b"".join(data for number, data in pieces if number in wanted).decode(errors="replace")

    def trace(
        self, *tasks: int | str, batch: int | None = None, status: str | Sequence[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """The records of `slotwise trace --format json`."""
        rest = b""
        for chunk in self._connection.stream(
            "/v1/trace", task=tasks, batch=batch, status=status, format="json"
        ):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from map(json.loads, lines)
