"""The routes behind `slotwise.Executor`. They pass bytes along, and unpickle nothing."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Request
from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from slotwise.api.access import Reader, Submitter, TheService, selection_for
from slotwise.api.tasks import accept
from slotwise.model.calls import INPUT_ROUTE
from slotwise.model.errors import InputError
from slotwise.model.resources import CPU
from slotwise.service.service import Service
from slotwise.service.tokens import Bearer
from slotwise.store.batches import as_json, tally, unfinished
from slotwise.store.calls import PIECE, delete_pickles, read_input, read_result
from slotwise.store.database import Store
from slotwise.store.ledger import Ledger
from slotwise.taskfiles.calls import build_calls

router = APIRouter(include_in_schema=False)

_RESULTS_AT_A_TIME = 8 * PIECE  # Bytes. A larger result goes alone.


class Results(BaseModel):
    tasks: list[int]
    finished_with: list[int]
    """Batches whose results the client has all had."""


class Withdrawal(BaseModel):
    tasks: list[int]
    even_if_started: bool


@router.post("/v1/calls")
async def submit(
    request: Request,
    service: TheService,
    bearer: Submitter,
    idempotency_key: Annotated[str | None, Header(max_length=1000)] = None,
    transient: bool = False,
) -> dict[str, int]:
    return await run_in_threadpool(_submit, service, bearer, await request.body(), idempotency_key, transient)


def _submit(
    service: Service, bearer: Bearer, body: bytes, key: str | None, transient: bool
) -> dict[str, int]:
    accepted = accept(service, bearer, build_calls, body, key, transient)
    # Only a supervisor is given a batch from before it began to listen.
    ended = 0 if bearer.task is None else accepted.tasks - unfinished(tally(service.store, [accepted.batch]))
    return {"batch": accepted.batch, "first_task": accepted.first_task, "ended": ended}


@router.post("/v1/calls/check")
async def check(request: Request, service: TheService, _: Submitter) -> dict[str, int]:
    """Refuse what `submit` would. Tells how many CPUs the pools have at their largest."""
    return await run_in_threadpool(_check, service, await request.body())


def _check(service: Service, body: bytes) -> dict[str, int]:
    tasks = service.controller.tasks
    tasks.check_fit(build_calls(body))
    return {"cpus": sum(pool.size.millicpus * pool.max_workers for pool in tasks.pools.values()) // CPU}


@router.get(INPUT_ROUTE)
def own_input(service: TheService, bearer: Submitter) -> Response:
    """For the process of a call. It reads the service's own connection, which spares opening one."""
    if bearer.task is None or (call := Ledger(service.store).command(bearer.task).call) is None:
        raise InputError("only the token of a call has an input")
    size, pieces = read_input(service.store, bearer.task, call)
    if size <= PIECE:
        return Response(b"".join(pieces))
    return StreamingResponse(pieces, headers={"Content-Length": str(size)})


@router.post("/v1/calls/results")
def results(asked: Results, service: TheService, bearer: Submitter, store: Reader) -> Response:
    """MessagePack, by task. The client asks again for those that are left out."""
    found, size = dict.fromkeys(asked.tasks, b""), 0
    for task in _visible(bearer, store, "tasks.id", asked.tasks):
        if size < _RESULTS_AT_A_TIME:
            found[task] = read_result(store, task)
            size += len(found[task])
        else:
            del found[task]
    for batch in _visible(bearer, store, "batch", asked.finished_with):
        counts = tally(store, [batch])
        # A supervisor that is retried gets its batches back, and needs their results again.
        if counts["succeeded"] == sum(counts.values()) and bearer.task is None:
            list(delete_pickles(service.store, batch))
    return Response(msgspec.msgpack.encode(found))


@router.post("/v1/calls/cancel")
def cancel(asked: Withdrawal, service: TheService, bearer: Submitter, store: Reader) -> list[int]:
    """The tasks that were cancelled."""
    ids, tasks = _visible(bearer, store, "tasks.id", asked.tasks), service.controller.tasks
    if not asked.even_if_started:
        return tasks.withdraw(ids, "its future was cancelled")
    tasks.cancel(ids, "its caller was interrupted")
    return ids


@router.get("/v1/calls/running")
def running(service: TheService, _: Submitter) -> list[int]:
    return service.controller.tasks.running_ids()


def _visible(bearer: Bearer, store: Store, column: str, values: list[int]) -> list[int]:
    """Those of the values that exist, and that the bearer may see."""
    condition, parameters = selection_for(bearer, store, (), None).condition()
    among = f"{column} IN (SELECT value FROM json_each(?))"
    rows = store.rows(
        f"SELECT DISTINCT {column} FROM tasks WHERE {among} AND {condition}", as_json(values), *parameters
    )
    return [value for (value,) in rows]
