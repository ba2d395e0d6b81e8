"""Routes that answer with a page."""

import time
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from slotwise.api.access import Operator, Reader, TheService, Watcher
from slotwise.controller import operator
from slotwise.records.page import LIVE_POLICY, Dashboard, report_page

router = APIRouter()

_HEADERS = {
    "Content-Security-Policy": f"{LIVE_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@router.get("/", include_in_schema=False)
def dashboard(
    request: Request,
    service: TheService,
    _: Watcher,
    store: Reader,
    last: Literal["hour", "day", "week"] = "day",
) -> HTMLResponse:
    state = request.app.state
    if not hasattr(state, "dashboard"):
        state.dashboard = Dashboard()
    page = state.dashboard.page(store, operator.status(service.controller), time.time(), last)
    return HTMLResponse(page, headers=_HEADERS)


@router.get("/v1/report", response_class=HTMLResponse)
def report(service: TheService, _: Operator, store: Reader) -> HTMLResponse:
    """The page that `slotwise report` writes. It reads every record, so it is not for polling."""
    page = report_page(store, operator.status(service.controller), time.time())
    return HTMLResponse(page, headers=_HEADERS)
