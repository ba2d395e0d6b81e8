"""Who may call what. The service runs commands, so every route but health needs a token."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, HTTPException, Query
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slotwise.model.calls import CLIENT_HEADER, OBJECTS_ROUTE
from slotwise.model.errors import InputError
from slotwise.model.tasks import Status
from slotwise.model.units import MB, format_size
from slotwise.parsing.limits import REQUEST_BYTES
from slotwise.service.service import Service
from slotwise.service.tokens import Bearer, Role
from slotwise.store.batches import with_descendants
from slotwise.store.database import Store
from slotwise.store.selection import Selection

OPEN_ROUTES = ("/healthz", "/readyz")


class Guard:
    """Checks the token and the size of a request before any of its body is read."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in OPEN_ROUTES:
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        bearer = self._bearer(connection)
        limit = REQUEST_BYTES if scope["path"] in ("/v1/batches", "/v1/calls", OBJECTS_ROUTE) else MB
        too_large = f"the request is larger than the limit of {format_size(limit)}. Split it."
        if bearer is None:
            detail = "a valid token is needed: the state folder's `token`, or `read-token` to look only"
            refusal = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": 'Basic realm="slotwise"'})
        elif bearer.role is Role.AGENT or (bearer.role is Role.READ and scope["method"] != "GET"):
            refusal = JSONResponse({"detail": _forbidden(bearer)}, 403)
        elif int(connection.headers.get("content-length", 0)) > limit:
            refusal = JSONResponse({"detail": too_large}, 413)
        else:
            scope["bearer"], received = bearer, 0
            if bearer.role is Role.FULL:
                self._service.clients.heard(connection.headers.get(CLIENT_HEADER, ""))

            async def receive_within_limit() -> Message:
                nonlocal received
                message = await receive()
                received += len(message.get("body", b""))
                if received > limit:
                    raise HTTPException(413, too_large)
                return message

            return await self._app(scope, receive_within_limit, send)
        return await refusal(scope, receive, send)

    def _bearer(self, connection: HTTPConnection) -> Bearer | None:
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        # A browser sends Basic credentials by itself, even for another site's form, so they only read.
        if scheme.lower() == "basic" and connection.scope.get("method") == "GET":
            with suppress(ValueError):
                token = base64.b64decode(token).decode().partition(":")[2]
        elif scheme.lower() != "bearer":
            return None
        bearer = self._service.tokens.bearer(token.strip())
        if bearer and bearer.task is not None:
            # A supervisor's token ends with its attempt.
            return (
                bearer
                if self._service.controller.tasks.queries.is_current(bearer.task, bearer.attempt or 0)
                else None
            )
        return bearer


def _forbidden(bearer: Bearer) -> str:
    allowed = {
        Role.READ: "the read-only token serves status, metrics and the dashboard",
        Role.AGENT: "an agent's token serves its own tasks",
        Role.SUPERVISOR: "a supervisor's token serves the tasks that it submitted",
    }
    return f"{allowed[bearer.role]}, and nothing else. Use the state folder's `token`."


def _allowing(*roles: Role) -> object:
    async def bearer(connection: HTTPConnection) -> Bearer:
        found: Bearer = connection.scope["bearer"]
        if found.role not in (Role.FULL, *roles):
            raise HTTPException(403, _forbidden(found))
        return found

    return Depends(bearer)


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


def _reader(service: "TheService") -> Iterator[Store]:
    with closing(Store.read_only(service.folder.path)) as store:
        if not store.is_same_file(service.store):
            raise InputError(
                f"{service.folder.path} was deleted and made again, and is no longer this service's"
            )
        yield store


TheService = Annotated[Service, Depends(_service)]
Reader = Annotated[Store, Depends(_reader)]
"""A connection of the request's own, so that a long read does not hold up the scheduler."""
Operator = Annotated[Bearer, _allowing()]
Watcher = Annotated[Bearer, _allowing(Role.READ)]
Submitter = Annotated[Bearer, _allowing(Role.SUPERVISOR)]


def selection_for(bearer: Bearer, store: Store, names: Sequence[int | str], batch: int | None) -> Selection:
    within = None if bearer.task is None else with_descendants(store, parents=[bearer.task])
    return Selection([str(name) for name in names], batch, within)


def _selected(
    bearer: Submitter,
    store: Reader,
    task: Annotated[list[str] | None, Query(description="Ids, kinds, or kind:value")] = None,
    batch: int | None = None,
    status: Annotated[list[Status] | None, Query(description="Only tasks with one of these")] = None,
) -> Selection:
    return replace(selection_for(bearer, store, task or (), batch), statuses=status or ())


Selected = Annotated[Selection, Depends(_selected)]
