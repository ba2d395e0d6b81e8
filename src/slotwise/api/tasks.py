"""Routes that submit, steer and ask about tasks."""

import asyncio
import hashlib
import time
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Header, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from slotwise.api.access import Reader, Selected, Submitter, TheService, selection_for
from slotwise.model.errors import InputError
from slotwise.model.tasks import Submission, unfinished
from slotwise.parsing.keys import BadKey
from slotwise.records import output, progress
from slotwise.records.why import explain, grouped
from slotwise.service.service import Service
from slotwise.service.tokens import Bearer
from slotwise.store.batches import Origin, first_task
from slotwise.store.database import Store
from slotwise.store.selection import Selection
from slotwise.taskfiles.submissions import build_submission
from slotwise.taskfiles.task_keys import read_keys
from slotwise.workloads.tasks import Sizes

router = APIRouter(prefix="/v1")

_LARGEST = 2**62  # Within SQLite's integers.
_LONGEST_WAIT = 50  # Seconds. Proxies commonly cut a silent request at 60.
_LOOK_SECONDS = 0.01  # How often a waiting request compares two numbers.

IdempotencyKey = Annotated[str | None, Header(max_length=1000)]


class Chosen(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tasks: list[int | str] = Field([], description="Ids, kinds, or kind:value")
    batch: int | None = None

    def selection(self, bearer: Bearer, store: Store) -> Selection:
        if not self.tasks and self.batch is None:
            raise InputError("name the tasks: by id, by kind, as kind:value, or with a batch")
        return selection_for(bearer, store, self.tasks, self.batch)

    def unfinished(self, bearer: Bearer, store: Store) -> list[int]:
        return self.selection(bearer, store).ids(store, "finished IS NULL")


class Resized(Chosen):
    memory: str | list[str] | None = Field(None, description="A size, a ladder or `auto`")
    time: str | float | list[str | float] | None = None


class Prioritised(Chosen):
    priority: int = Field(ge=-(2**31), lt=2**31, description="Higher first; below 1 is held")


class Accepted(BaseModel):
    batch: int
    first_task: int
    tasks: int
    warnings: list[str] = Field(description="What it has done to earlier tasks")


class Affected(BaseModel):
    tasks: int


class Reopened(BaseModel):
    tasks: int
    ids: list[int]
    cursor: int = Field(description="For `/v1/ended`")
    warnings: list[str]


@router.post("/batches")
async def submit(
    request: Request,
    service: TheService,
    bearer: Submitter,
    idempotency_key: IdempotencyKey = None,
    transient: Annotated[bool, Query(include_in_schema=False)] = False,
) -> Accepted:
    """Accept all the tasks or none. They are on disk before the answer, and a repeated key adds nothing."""
    body = await request.body()
    origin = await run_in_threadpool(origin_of, bearer, body, idempotency_key, transient)
    return await run_in_threadpool(lambda: accept(service, _from_json(body), origin))


def _from_json(body: bytes) -> Submission:
    try:
        return build_submission(msgspec.json.decode(body))
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"the request is not a JSON document that can be read: {error}") from None


def origin_of(bearer: Bearer, body: bytes, key: str | None, transient: bool) -> Origin:
    digest = hashlib.sha256(body).hexdigest()
    return Origin(
        key and f"{bearer.task or ''}:{key}", digest, bearer.task, bearer.attempt, transient=transient
    )


def accept(service: Service, submission: Submission, origin: Origin) -> Accepted:
    if service.controller.dry_run:
        raise InputError(
            "this service is a dry run, which takes no tasks. "
            "See what would start with `slotwise plan TASKS`."
        )
    warnings: list[str] = []
    batch = service.controller.tasks.intake.submit(submission, origin, warnings.append)
    return Accepted(
        batch=batch,
        first_task=first_task(service.store, batch),
        tasks=len(submission.tasks),
        warnings=warnings,
    )


@router.post("/cancel")
def cancel(chosen: Chosen, service: TheService, bearer: Submitter, store: Reader) -> Affected:
    """Cancel tasks and all that they submitted. A running one ends when its process tree has."""
    who = "a user" if bearer.task is None else f"its supervisor, task {bearer.task},"
    return Affected(
        tasks=service.controller.tasks.intake.cancel(chosen.unfinished(bearer, store), f"{who} asked for it")
    )


@router.post("/priority")
def priority(chosen: Prioritised, service: TheService, bearer: Submitter, store: Reader) -> Affected:
    """Change the priority of tasks that have not started."""
    return Affected(
        tasks=service.controller.tasks.intake.prioritise(chosen.unfinished(bearer, store), chosen.priority)
    )


@router.post("/retry")
def retry(
    chosen: Resized,
    service: TheService,
    bearer: Submitter,
    store: Reader,
    idempotency_key: IdempotencyKey = None,
) -> Reopened:
    """Run failed and cancelled tasks again, then what was skipped for them. A repeated key adds nothing."""
    try:
        sizes = Sizes(**read_keys({"memory": chosen.memory, "time": chosen.time}))
    except BadKey as problem:
        raise InputError(f"`{problem.path[0]}`: {problem}") from None
    digest = hashlib.sha256(chosen.model_dump_json().encode()).hexdigest()
    key = idempotency_key and f"{bearer.task}:{idempotency_key}:{digest}"
    done = service.controller.tasks.intake.retry(store, chosen.selection(bearer, store), sizes, key)
    return Reopened(tasks=len(done.ids), ids=done.ids, cursor=done.cursor, warnings=done.warnings)


@router.get("/progress")
def count(
    selection: Selected,
    service: TheService,
    store: Reader,
    failures: Annotated[int, Query(ge=0, le=1000)] = 0,
    kinds: bool = False,
) -> dict[str, Any]:
    """Count tasks by status, and describe the first `failures`. `kinds` adds those, and the time left."""
    tasks = service.controller.tasks
    # In this order, so that no ending falls between them.
    found: dict[str, Any] = {
        "cursor": tasks.queries.last_ending,
        "batch": progress.meant_batch(store, selection),
    }
    found |= progress.summary(store, selection, failures)
    if not kinds:
        return found
    # The estimate is for all that the service has.
    left = tasks.queries.time_left() if unfinished(found["tasks"]) >= tasks.queries.unfinished else None
    return found | {"kinds": progress.kinds(store, progress.widened(store, selection)), "time_left": left}


@router.get("/ended")
async def ended(
    selection: Selected,
    service: TheService,
    bearer: Submitter,
    store: Reader,
    after: Annotated[int, Field(ge=0, le=_LARGEST)] | Literal["now"] = 0,
    timeout: Annotated[float, Query(ge=0)] = 0,
) -> dict[str, Any]:
    """Returns the tasks that have ended since the cursor `after`. With none, wait up to `timeout` seconds."""
    deadline, tasks = time.monotonic() + min(timeout, _LONGEST_WAIT), service.controller.tasks
    await run_in_threadpool(selection.check, store)
    after = tasks.queries.last_ending if after == "now" else after
    while True:
        found = await run_in_threadpool(progress.endings, store, selection, after, bearer.task)
        if found["tasks"]:
            return found
        after = int(found["cursor"])
        # Here and not in a thread, so that any number may wait.
        while time.monotonic() < deadline and not service.stopping.is_set():
            await asyncio.sleep(_LOOK_SECONDS)
            if tasks.queries.last_ending > after:
                break
        else:
            return found


@router.get("/why")
def why(
    selection: Selected,
    service: TheService,
    store: Reader,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 20,
    groups: bool = False,
) -> dict[str, Any]:
    """Say why each of the first tasks stands where it does. `groups` also sums up all of them by reason."""
    tasks = service.controller.tasks
    found = {"tasks": explain(store, selection, limit, tasks.queries.why)}
    return found | {"groups": grouped(store, selection, tasks.queries.why)} if groups else found


@router.get("/tasks/{task}/logs")
def logs(
    task: Annotated[int, Path(ge=0, le=_LARGEST)],
    bearer: Submitter,
    store: Reader,
    attempt: Annotated[int | None, Query(ge=1, le=_LARGEST)] = None,
    after: Annotated[int, Query(ge=0, le=_LARGEST)] = 0,
) -> dict[str, Any]:
    """Returns a page of an attempt's output. Pass its `after` back for the next."""
    selection_for(bearer, store, [task], None).check(store)
    return output.page(store, task, attempt, after)
