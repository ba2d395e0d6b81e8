"""Routes that read the records: the trace, the audit and the metrics."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response, StreamingResponse

from slotwise.api.access import Operator, Reader, Selected, TheService, Watcher
from slotwise.controller import operator
from slotwise.records import metrics
from slotwise.records.audit import exports
from slotwise.records.audit.findings import audit_store
from slotwise.records.trace import formats
from slotwise.records.trace.formats import Format

router = APIRouter()


def _streamed(chunks: Iterator[bytes], format: Format) -> StreamingResponse:
    media = "application/x-ndjson" if format == "json" else "text/tab-separated-values"
    return StreamingResponse(chunks, media_type=media, headers={"X-Content-Type-Options": "nosniff"})


@router.get("/v1/trace")
def trace(
    selection: Selected, service: TheService, store: Reader, format: Format = "json", raw: bool = False
) -> StreamingResponse:
    """Returns a line for each task or, in Nextflow's format, for each attempt."""
    allocate = service.controller.tasks.queries.allocation
    return _streamed(formats.of_tasks(store, selection, allocate, format, raw=raw), format)


@router.get("/v1/trace/workers")
def workers(bearer: Operator, store: Reader, format: Format = "json", raw: bool = False) -> StreamingResponse:
    """Returns a line for each worker."""
    return _streamed(formats.of_workers(store, format, raw=raw), format)


@router.get("/v1/audit")
def audit(bearer: Operator, store: Reader) -> dict[str, Any]:
    """Count the events, and check each entity's sequence."""
    return audit_store(store, live=True)


@router.get("/v1/events")
def events(bearer: Operator, store: Reader) -> StreamingResponse:
    """Returns a line for each event, as `audit --export` writes them."""
    return _streamed(exports.exported(store), "json")


@router.get("/metrics")
def scrape(bearer: Watcher, service: TheService, store: Reader) -> Response:
    """Returns the metrics in Prometheus's text format."""
    controller = service.controller
    text = metrics.exposition(operator.status(controller), store, controller.clock.time())
    return Response(text, media_type=metrics.MEDIA_TYPE)
