"""The public client."""

import json
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from slotwise.client.connection import Connection, lines_of
from slotwise.client.logs import read_output
from slotwise.client.on_demand import StrPath, connect_or_start
from slotwise.client.values import as_utf8, task_keys
from slotwise.client.waiting import until_ended
from slotwise.model.environments import portable
from slotwise.model.errors import InputError
from slotwise.model.tasks import unfinished

Growing = str | float | Sequence[str | float] | Mapping[str, str | float]
"""One size, a ladder, or a formula such as `{"start": "3GB", "add": "3GB"}`."""
Duration = str | float | timedelta


@dataclass(frozen=True)
class Task:
    """The keys of a task file's `[[task]]`. `each` takes rows, or a table of lists for their product."""

    command: StrPath | Sequence[StrPath | float]
    _: KW_ONLY
    name: str | None = None
    cpus: Growing | None = None
    memory: Growing | None = None
    time: Growing | timedelta | None = None
    gpus: int | Mapping[str, int | str] | None = None
    retries: int | Mapping[int | str, int] | None = None
    retry_delay: Duration | None = None
    priority: int | None = None
    each: Sequence[Mapping[str, object]] | Mapping[str, Sequence[object]] | None = None
    inputs: StrPath | Sequence[StrPath] | None = None
    outputs: StrPath | Sequence[StrPath] | None = None
    after: Sequence[str] | None = None
    after_each: Sequence[str] | None = None
    allow_failed: bool | None = None
    supervisor: bool | None = None
    restartable: bool | None = None
    grace: Duration | None = None
    pools: Sequence[str] | None = None
    env: Mapping[str, StrPath | float] | None = None
    workdir: StrPath | None = None
    shell: StrPath | Sequence[StrPath] | None = None
    setup: str | None = None
    stdout: StrPath | None = None
    stderr: StrPath | None = None

    def __post_init__(self) -> None:
        task_keys(vars(self))


class Batch(int):
    """A batch's id, which also has the ids of its `tasks`, in the order submitted."""

    tasks: range


class Client:
    """Talks to a running service. Methods raise `InputError`, `DeniedError` or `UnreachableError`.

    Wherever tasks are named, each is an id, a kind (`"align"`) or a kind and a value (`"align:S042"`).
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, state: StrPath | None = None
    ) -> None:
        """Connects to a service: by default, the one that started this supervisor, or that of `.slotwise`."""
        self._connection = Connection.find(None if state is None else Path(state), url, token)

    @classmethod
    def start(
        cls, *, config: StrPath | None = None, state: StrPath | None = None, url: str | None = None
    ) -> Self:
        """Connects to the folder's service, or starts one that lasts until its clients have closed."""
        client = cls.__new__(cls)
        client._connection = connect_or_start(config, state, url)
        return client

    def close(self) -> None:
        self._connection.close()

    def submit(
        self,
        tasks: Task | Iterable[Task],
        *,
        fail_fast: bool = False,
        key: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> Batch:
        """Submit all or none, and return the batch's id. Repeating a `key` returns the same batch.

        The tasks get `environment`, such as `os.environ`, under what their pool sets up. It is kept out of
        the record, and deleted when they have ended.
        """
        listed = list(tasks) if isinstance(tasks, Iterable) and not isinstance(tasks, str) else [tasks]
        if strange := [task for task in listed if not hasattr(task, "command")]:
            raise InputError(f"`submit` takes a Task or several, not {type(strange[0]).__name__}")
        tables = [task_keys(vars(task)) for task in listed]
        document = {"workdir": as_utf8(str(Path.cwd())), "tasks": tables, "fail_fast": fail_fast}
        accepted = self._connection.submit(document | {"environment": portable(environment or {})}, key)
        for warning in accepted["warnings"]:
            warnings.warn(warning, stacklevel=2)
        batch = Batch(accepted["batch"])
        batch.tasks = range(accepted["first_task"], accepted["first_task"] + accepted["tasks"])
        return batch

    def wait(
        self, *tasks: int | str, batch: int | None = None, timeout: float | None = None
    ) -> dict[str, int]:
        """Wait until the tasks have ended, and count them by status. Raises `TimeoutError`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        progress = partial(self._connection.get, "/v1/progress", task=tasks, batch=batch)
        ended = partial(self._connection.get, "/v1/ended", task=tasks, batch=batch)
        for found in until_ended(progress, ended, deadline):
            counts: dict[str, int] = found["tasks"]
            if deadline is not None and time.monotonic() >= deadline and (left := unfinished(counts)):
                raise TimeoutError(f"{left} tasks had not ended after {timeout:g}s")
        return counts

    def ended(
        self, *tasks: int | str, batch: int | None = None, after: int | Literal["now"] = 0, timeout: float = 0
    ) -> tuple[list[dict[str, Any]], int]:
        """The tasks that have ended since the cursor `after`, 10,000 at most, and the cursor to give next.

        If there is none, it waits for one, for up to `timeout` seconds and no more than 50.
        """
        found = self._connection.get("/v1/ended", task=tasks, batch=batch, after=after, timeout=timeout)
        return found["tasks"], found["cursor"]

    def cancel(self, *tasks: int | str, batch: int | None = None) -> int:
        """Cancels the tasks, and returns how many had not ended yet."""
        return int(self._connection.post("/v1/cancel", {"tasks": tasks, "batch": batch})["tasks"])

    def priority(self, *tasks: int | str, to: int, batch: int | None = None) -> int:
        """Changes the priority of the tasks that have not started, and returns how many those were."""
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

    def scale(
        self,
        pool: str,
        workers: int | None = None,
        *,
        min: int | None = None,
        max: int | None = None,
        duration: str | float | None = None,
        undo: bool = False,
    ) -> None:
        """Replace the pool's bounds for `duration`. `workers` sets both."""
        body = {"pool": pool, "workers": workers, "min": min, "max": max, "for": duration, "undo": undo}
        self._connection.post("/v1/scale", body)

    def pause(self, *pools: str, duration: str | float | None = None, undo: bool = False) -> None:
        """Stop all changes to the named pools, or with no names to every pool."""
        self._connection.post("/v1/pause", {"names": pools, "for": duration, "undo": undo})

    def protect(self, *workers: str, duration: str | float | None = None, undo: bool = False) -> None:
        """Keep the named workers from being released."""
        self._connection.post("/v1/protect", {"names": workers, "for": duration, "undo": undo})

    def drain(self, *names: str, undo: bool = False) -> None:
        """Close the named workers or pools, or with no names every pool."""
        self._connection.post("/v1/drain", {"names": names, "undo": undo})

    def status(self) -> dict[str, Any]:
        """Returns what `slotwise status --json` prints."""
        return dict(self._connection.get("/v1/status"))

    def why(self, task: int | str) -> str:
        """Returns why the task, or the first of those named, stands where it does."""
        return str(self._connection.get("/v1/why", task=task, limit=1)["tasks"][0]["reason"])

    def logs(
        self, task: int, *, attempt: int | None = None, stream: Literal["stdout", "stderr"] | None = None
    ) -> str:
        """Returns what the task's last attempt printed: to one stream, or by default to both together."""
        if (wanted := {None: (1, 2), "stdout": (1,), "stderr": (2,)}.get(stream)) is None:
            raise InputError(f'`stream` is "stdout" or "stderr", not {stream!r}')

        def page(attempt: int | None, after: int) -> dict[str, Any]:
            return dict(self._connection.get(f"/v1/tasks/{int(task)}/logs", attempt=attempt, after=after))

        pieces = read_output(page, attempt, follow=False)
        return b"".join(data for number, data in pieces if number in wanted).decode(errors="replace")

    def trace(
        self, *tasks: int | str, batch: int | None = None, status: str | Sequence[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """Yields the records of `slotwise trace --format json`."""
        chunks = self._connection.stream("/v1/trace", task=tasks, batch=batch, status=status, format="json")
        yield from map(json.loads, lines_of(chunks))
