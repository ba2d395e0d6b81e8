"""Posts finished tasks' records from the outbox to a platform, at least once."""

import math
from contextlib import closing

import httpx
import msgspec
import structlog

from slotwise.config.settings import PushSettings
from slotwise.model.clock import Clock
from slotwise.model.errors import InputError, SlotwiseError, UnreachableError
from slotwise.model.units import KB, exact_duration
from slotwise.parsing.text import read_text
from slotwise.records.trace import reader as trace
from slotwise.store.allocation import stored_allocation
from slotwise.store.database import Store
from slotwise.store.outbox import first_in_outbox, remove_from_outbox
from slotwise.store.selection import Selection

log = structlog.get_logger()

TIMEOUT = 10  # Seconds. A stop waits for the call in hand.
LONGEST_PAUSE = 60  # Seconds. A mended receiver hears within a minute.


class Pusher:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._settings: PushSettings | None = None
        self._batch_size = 0
        self._pause, self._due = 0.0, -math.inf
        self._problem = ""
        self._client: httpx.Client | None = None

    def push(self, settings: PushSettings | None, timeout: float = TIMEOUT) -> bool:
        """Post one batch, unless it is too soon after a failure. Returns whether to go on at once."""
        if settings is None:
            return False
        if settings != self._settings:
            self._settings, self._batch_size = settings, settings.batch_size
            self._pause, self._due = 0, -math.inf
        if self._clock.monotonic() < self._due:
            return False
        if not (ids := first_in_outbox(self._store, self._batch_size)):
            return False
        try:
            records = self._records(ids)
            status = self._post(settings, self._body(settings, records), timeout)
            if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE and len(ids) > 1:
                self._batch_size = len(ids) // 2
                return True
            if not httpx.codes.is_success(status):
                raise UnreachableError(f"`records.push.url` answered {status}")
            remove_from_outbox(self._store, dict.fromkeys(ids, 0) | {r.task_id: r.revision for r in records})
        except SlotwiseError as error:
            self._failed(str(error))
            return False
        if self._problem:
            log.info("records are being pushed again")
        self._pause, self._problem = 0, ""
        return len(ids) == self._batch_size

    def _failed(self, problem: str) -> None:
        self._pause = min(LONGEST_PAUSE, 2 * self._pause or 1)
        self._due = self._clock.monotonic() + self._pause
        if problem != self._problem:
            log.warning("cannot push records; they stay in the outbox", problem=problem)
        self._problem = problem

    def _records(self, ids: list[int]) -> list[trace.TaskRecord]:
        """Returns the records of the tasks to push, leaving out those that are being retried."""
        assert self._store.path
        with closing(Store.read_only(self._store.path.parent)) as reader:
            records = trace.tasks(reader, Selection([str(id) for id in ids]), stored_allocation(reader))
            return [record for record in records if record.complete is not None]

    def _body(self, settings: PushSettings, records: list[trace.TaskRecord]) -> bytes:
        tasks = list(map(_for_nextflow, records)) if settings.allocation_format == "nextflow" else records
        return msgspec.json.encode({"source": self._store.get("owner"), "tasks": tasks})

    def _post(self, settings: PushSettings, body: bytes, timeout: float) -> int:
        headers = {"Content-Type": "application/json"}
        if settings.token_file:
            # Read each time, so that a rotated token is taken up.
            token = read_text(settings.token_file, 64 * KB).strip()
            if not (token and token.isascii() and token.isprintable()):
                raise InputError(f"{settings.token_file} must hold one token, on one line")
            headers["Authorization"] = f"Bearer {token}"
        try:
            self._client = self._client or httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))
            # The answer's body is left unread, so its size and pace do not matter.
            with self._client.stream(
                "POST", settings.url, content=body, headers=headers, timeout=timeout
            ) as answer:
                return answer.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The text of other errors can quote the URL or what was sent, and either may hold a secret.
            why = str(error) if isinstance(error, httpx.NetworkError) else type(error).__name__
            raise UnreachableError(f"cannot reach `records.push.url`: {why}") from None


def _for_nextflow(record: trace.TaskRecord) -> dict[str, object]:
    """Returns the record, with its allocation as Nextflow's Seqera executor writes one."""
    task: dict[str, object] = msgspec.to_builtins(record)
    if given := record.allocation:
        allocation = {
            "cpuShares": given.cpu_shares,
            "memoryMiB": given.memory_mib,
            "acceleratorCount": given.accelerator_count,
            # There the type is the class of device, and the model is its name.
            "acceleratorType": "GPU" if given.accelerator_count else None,
            "acceleratorName": given.accelerator_type,
            "time": None if given.time is None else exact_duration(given.time),
        }
        task["resourceAllocation"] = {key: value for key, value in allocation.items() if value is not None}
    return task
