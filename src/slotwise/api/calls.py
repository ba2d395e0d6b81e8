"""The routes behind `slotwise.Executor`. They pass bytes along, and unpickle nothing."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Request
from fastapi.responses import FileResponse, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from slotwise.api.access import Reader, Submitter, TheService, selection_for
from slotwise.api.tasks import IdempotencyKey, accept, origin_of
from slotwise.model.calls import INPUT_ROUTE, OBJECTS_ROUTE, TICKET_HEADER, Ticket
from slotwise.model.errors import InputError
from slotwise.model.resources import CPU
from slotwise.model.tasks import unfinished
from slotwise.service.service import Service
from slotwise.service.tokens import Bearer
from slotwise.store.batches import as_json, tally
from slotwise.store.calls import PIECE, delete_inputs, delete_results, read_input, read_result
from slotwise.store.database import Store, StoreError
from slotwise.store.ledger import Ledger
from slotwise.taskfiles.calls import build_calls

router = APIRouter(include_in_schema=False)

_RESULTS_AT_A_TIME = 8 * PIECE  # Bytes. A larger result goes alone.


class Results(BaseModel):
    tasks: list[int]
    had: list[int]
    """Tasks whose ends the client has dealt with."""


class Withdrawal(BaseModel):
    tasks: list[int]
    even_if_started: bool


@router.post("/v1/calls")
async def submit(
    request: Request,
    service: TheService,
    bearer: Submitter,
    idempotency_key: IdempotencyKey = None,
    slotwise_client: Annotated[str | None, Header(max_length=1000)] = None,
    transient: bool = False,
    seed: str = "",
) -> dict[str, object]:
    """Accepts the calls. If the service lacks some of their objects, it accepts none and names those."""
    body = await request.body()

    def accept_calls() -> dict[str, object]:
        submission = build_calls(body)
        if missing := service.controller.tasks.intake.objects.missing(submission.objects):
            return {"missing": missing}
        # A supervisor's calls outlive its attempt, and are there for the next.
        client = slotwise_client if bearer.task is None else None
        origin = replace(origin_of(bearer, body, idempotency_key, transient), client=client, seed=seed)
        accepted = accept(service, submission, origin)
        if client:
            service.clients.watch(client)
        # Only a supervisor is given a batch from before it began to listen.
        ended = (
            0 if bearer.task is None else accepted.tasks - unfinished(tally(service.store, [accepted.batch]))
        )
        return {"batch": accepted.batch, "first_task": accepted.first_task, "ended": ended}

    return await run_in_threadpool(accept_calls)


@router.post(OBJECTS_ROUTE)
async def add_objects(request: Request, service: TheService, _: Submitter) -> None:
    try:
        objects = msgspec.msgpack.decode(await request.body(), type=list[bytes])
    except msgspec.DecodeError as error:
        raise InputError(f"the request is not an Executor's: {error}") from None
    for data in objects:
        await run_in_threadpool(service.controller.tasks.intake.add_object, data)


@router.get(OBJECTS_ROUTE + "/{digest}")
def read_object(digest: str, service: TheService, _: Submitter) -> Response:
    if (path := service.controller.tasks.intake.objects.path(digest)) is None:
        raise InputError("its arguments are no longer kept")
    return FileResponse(path)


@router.post("/v1/calls/check")
async def check(request: Request, service: TheService, _: Submitter) -> dict[str, int]:
    """Refuse what `submit` would. Tells how many CPUs the pools have at their largest."""
    return await run_in_threadpool(_check, service, await request.body())


def _check(service: Service, body: bytes) -> dict[str, int]:
    tasks = service.controller.tasks
    tasks.queries.check_fit(build_calls(body))
    return {
        "cpus": sum(pool.size.millicpus * pool.max_workers for pool in tasks.queries.pools.values()) // CPU
    }


@router.get(INPUT_ROUTE)
def own_input(service: TheService, bearer: Submitter) -> Response:
    """Returns a call's input to its process. It reads the service's own connection, to spare opening one."""
    if bearer.task is None or (call := Ledger(service.store).command(bearer.task).call) is None:
        raise InputError("only the token of a call has an input")
    if not (pickles := read_input(service.store, bearer.task, call)):
        raise InputError("its arguments are no longer kept")
    seed, submitted, is_supervisor = service.store.row(
        "SELECT seed, batches.submitted, json_extract(body, '$.supervisor') FROM tasks"
        " JOIN batches ON batches.id = tasks.batch JOIN requests ON requests.id = request WHERE tasks.id = ?",
        bearer.task,
    )
    ticket = Ticket(
        call.number, seed, submitted, str(service.controller.tasks.intake.objects.folder), bool(is_supervisor)
    )
    return Response(pickles, headers={TICKET_HEADER: json.dumps(ticket)})


@router.post("/v1/calls/results")
def results(asked: Results, service: TheService, bearer: Submitter, store: Reader) -> Response:
    """Returns the results by task, as MessagePack. The client asks again for those that are left out."""
    found, size = dict.fromkeys(asked.tasks, b""), 0
    for task in _visible(bearer, store, asked.tasks):
        if size < _RESULTS_AT_A_TIME:
            found[task] = read_result(store, task)
            size += len(found[task])
        else:
            del found[task]
    # A supervisor that is retried gets its batches back, and needs their results again.
    if bearer.task is None and asked.had:
        with suppress(StoreError):  # Retention deletes them, if a full disk allows nothing now.
            delete_results(service.store, asked.had)
            for batch in _visible(bearer, store, asked.had, "batch"):
                if not unfinished(tally(store, [batch])):
                    delete_inputs(service.store, batch)
    return Response(msgspec.msgpack.encode(found))


@router.post("/v1/calls/cancel")
def cancel(asked: Withdrawal, service: TheService, bearer: Submitter, store: Reader) -> list[int]:
    """Cancels calls, and returns the ids of those that were cancelled."""
    ids, tasks = _visible(bearer, store, asked.tasks), service.controller.tasks
    if not asked.even_if_started:
        return tasks.intake.withdraw(ids, "its future was cancelled")
    tasks.intake.cancel(ids, "its caller was interrupted")
    return ids


@router.get("/v1/calls/running")
def running(service: TheService, _: Submitter) -> list[int]:
    return service.controller.tasks.queries.running_ids()


def _visible(bearer: Bearer, store: Store, values: list[int], column: str = "id") -> list[int]:
    """Returns a column of those of the tasks that exist, and that the bearer may see."""
    condition, parameters = selection_for(bearer, store, (), None).condition()
    among = "id IN (SELECT value FROM json_each(?))"
    rows = store.rows(
        f"SELECT DISTINCT {column} FROM tasks WHERE {among} AND {condition}", as_json(values), *parameters
    )
    return [value for (value,) in rows]
