"""Routes that answer with a page."""

import time

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from slotwise.api.access import Operator, Reader, TheService, Watcher
from slotwise.controller import operator
from slotwise.model.errors import InputError
from slotwise.records.page import LIVE_POLICY, View, error_page, report_page, task_page
from slotwise.service.tokens import Role

router = APIRouter()

_HEADERS = {
    "Content-Security-Policy": f"{LIVE_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@router.get("/", include_in_schema=False)
def dashboard(request: Request, service: TheService, bearer: Watcher, store: Reader) -> HTMLResponse:
    try:
        view = View.of(request.query_params)
    except InputError as error:
        return HTMLResponse(error_page(str(error)), 422, _HEADERS)
    is_full, why = bearer.role is Role.FULL, service.controller.tasks.queries.why
    if view.task:
        page = task_page(store, view, time.time(), why, has_full_token=is_full)
        missing = f"There is no task {view.task}. Old tasks are deleted after `records.keep`."
        return HTMLResponse(page or error_page(missing), 200 if page else 404, _HEADERS)
    status = operator.status(service.controller)
    page = request.app.state.dashboard.page(store, status, time.time(), view, why, has_full_token=is_full)
    return HTMLResponse(page, headers=_HEADERS)


@router.get("/v1/report", response_class=HTMLResponse)
def report(service: TheService, _: Operator, store: Reader) -> HTMLResponse:
    """Returns the page of `slotwise report`. That reads every record, so it is not for polling."""
    page = report_page(store, operator.status(service.controller), time.time())
    return HTMLResponse(page, headers=_HEADERS)
