"""Puts the HTTP routes together."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse

from slotwise.api import calls, dashboard, overrides, status, tasks, trace_audit_metrics
from slotwise.api.access import OPEN_ROUTES, Guard
from slotwise.model.errors import FullDiskError, InputError, SlotwiseError
from slotwise.model.version import VERSION
from slotwise.records.page import Dashboard
from slotwise.service.service import Service
from slotwise.taskfiles.submissions import document_schema


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Returns the API's schema.

        A submission's part comes from the task files' reader, which checks it.
        """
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
    app.state.service, app.state.dashboard = service, Dashboard()
    for module in (calls, dashboard, overrides, status, trace_audit_metrics, tasks):
        app.include_router(module.router)
    app.add_middleware(Guard, service=service)

    @app.exception_handler(SlotwiseError)
    async def expected(request: Request, error: SlotwiseError) -> JSONResponse:
        message = str(error).encode(errors="replace").decode()
        # An Executor must tell a full disk from an outage, which it would wait out.
        is_full = isinstance(error, FullDiskError) and request.url.path.startswith("/v1/calls")
        return JSONResponse(
            {"detail": message}, 400 if isinstance(error, InputError) else 507 if is_full else 503
        )

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = (f"`{'.'.join(map(str, found['loc'][1:]))}`: {found['msg']}" for found in error.errors())
        return JSONResponse({"detail": "; ".join(problems).encode(errors="replace").decode()}, 422)

    return app
