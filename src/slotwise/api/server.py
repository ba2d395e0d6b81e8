"""Puts the routes together and serves them beside the controller."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse

from slotwise.api import agents, calls, dashboard, status_drain, tasks, trace_audit_metrics
from slotwise.api.access import OPEN_ROUTES, Guard
from slotwise.api.copies import CopiesRoute
from slotwise.model.errors import InputError, SlotwiseError
from slotwise.model.messages import LARGEST_MESSAGE
from slotwise.model.version import VERSION
from slotwise.service.service import Service
from slotwise.taskfiles.submissions import document_schema


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """A submission is checked by the task files' own reader, so its schema comes from there too."""
        schema = get_openapi(title="slotwise", version=VERSION, routes=self.routes)
        body = {"required": True, "content": {"application/json": {"schema": document_schema()}}}
        schema["paths"]["/v1/batches"]["post"]["requestBody"] = body
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        for route in OPEN_ROUTES:
            schema["paths"][route]["get"]["security"] = []
        return schema


def build_app(service: Service) -> FastAPI:
    # FastAPI's documentation pages load their scripts from the internet.
    app = _Api(docs_url=None, redoc_url=None)
    app.state.service, app.state.commit = service, agents.GroupCommit(service.controller.tasks)
    for module in (agents, calls, dashboard, status_drain, trace_audit_metrics, tasks):
        app.include_router(module.router)
    app.add_middleware(Guard, service=service)
    app.add_middleware(CopiesRoute, service=service)

    @app.exception_handler(SlotwiseError)
    async def expected(request: Request, error: SlotwiseError) -> JSONResponse:
        message = str(error).encode(errors="replace").decode()
        return JSONResponse({"detail": message}, 400 if isinstance(error, InputError) else 503)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = (f"`{'.'.join(map(str, found['loc'][1:]))}`: {found['msg']}" for found in error.errors())
        return JSONResponse({"detail": "; ".join(problems).encode(errors="replace").decode()}, 422)

    return app


@contextmanager
def serving(service: Service) -> Iterator[None]:
    tls = service.listener.tls
    config = uvicorn.Config(
        build_app(service),
        loop="asyncio",  # uvloop would not call the listener's own `accept`.
        ws="websockets-sansio",
        ws_max_size=LARGEST_MESSAGE,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # Reports are the heartbeat.
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=5,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    # SQLite gives up the interpreter at every statement. Beside a request that computes for seconds, a commit
    # would wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0002)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([service.listener.socket],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        service.stop_ticking()
        server.should_exit = True
        thread.join()
