"""Routes about the service and its pools."""

from dataclasses import replace

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from slotwise.api.access import Operator, Reader, TheService, Watcher
from slotwise.controller import operator
from slotwise.model.status import ServiceStatus
from slotwise.records import progress
from slotwise.store.selection import Selection

router = APIRouter()


class Drain(BaseModel):
    model_config = ConfigDict(extra="forbid")

    names: list[str] = Field([], description="Pools and workers. None: every pool")
    undo: bool = False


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


@router.post("/v1/drain")
def drain(request: Drain, service: TheService, _: Operator) -> dict[str, list[str]]:
    """Close workers or whole pools. Running tasks finish, and then the workers are released."""
    return {"names": operator.drain(service.controller, request.names, undo=request.undo)}
