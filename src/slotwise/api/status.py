"""Routes about the service and its pools."""

from dataclasses import replace

from fastapi import APIRouter, HTTPException

from slotwise.api.access import Reader, TheService, Watcher
from slotwise.controller import operator
from slotwise.model.status import ServiceStatus
from slotwise.records import progress
from slotwise.store.selection import Selection

router = APIRouter()


@router.get("/healthz")
async def health() -> dict[str, bool]:
    """Succeeds whenever the process answers."""
    return {"ok": True}


@router.get("/readyz")
async def readiness(service: TheService) -> dict[str, bool]:
    """Succeeds if the service takes work: its store can be written, and it is not stopping or a copy."""
    if service.controller.tasks.stood_down:
        raise HTTPException(503, "it serves a copy of a state folder, and only observes")
    if service.store.problem or service.stopping.is_set():
        raise HTTPException(503, "the store cannot be written" if service.store.problem else "stopping")
    return {"ok": True}


@router.get("/v1/status")
def status(service: TheService, _: Watcher, store: Reader) -> ServiceStatus:
    """Returns the pools, the tasks by status and by kind, the time left, and why tasks wait."""
    found, left = operator.status(service.controller), service.controller.tasks.queries.time_left()
    return replace(found, kinds=progress.kinds(store, Selection()), time_left=left)
