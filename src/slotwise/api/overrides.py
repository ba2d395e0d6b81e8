"""Routes by which an operator overrules the autoscaler. Each is safe to repeat."""

import time

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from slotwise.api.access import Operator, TheService
from slotwise.controller.operator import step_in
from slotwise.model.errors import InputError
from slotwise.model.overrides import Action, Override
from slotwise.parsing.fields import Count, Period
from slotwise.service.service import Service

router = APIRouter(prefix="/v1")


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    undo: bool = False


class _Timed(_Request):
    duration: Period | None = Field(None, alias="for", description='Seconds, or as in "2h"')

    @property
    def until(self) -> float | None:
        return None if self.duration is None else time.time() + self.duration


class Scale(_Timed):
    pool: str
    workers: Count | None = Field(None, description="Sets both bounds")
    min: Count | None = None
    max: Count | None = None


class Pause(_Timed):
    names: list[str] = Field([], description="Pools. None: every pool")


class Protect(_Timed):
    names: list[str] = Field(min_length=1, description="Workers")


class Drain(_Request):
    names: list[str] = Field([], description="Pools and workers. None: every pool")


class Overridden(BaseModel):
    names: list[str]
    reasons: list[str] = Field(description="What now holds for each. Empty after `undo`")
    until: float | None


@router.post("/scale")
def scale(request: Scale, service: TheService, _: Operator) -> Overridden:
    """Replace a pool's bounds for a time. No busy worker is stopped for it."""
    least, most = (request.min, request.max) if request.workers is None else (request.workers,) * 2
    if not request.undo:
        if (request.workers is None) == (request.min is None and request.max is None):
            raise InputError("give either a number of workers, or a min and a max or one of them.")
        if least is not None and most is not None and least > most:
            raise InputError(f"the min, {least:,}, is above the max, {most:,}.")
        if request.duration is None:
            raise InputError(
                "say for how long, as with --for 2h. For a lasting change, edit the configuration."
            )
    override = Override(Action.SCALE, until=request.until, min_workers=least, max_workers=most)
    return _answer(service, override, [request.pool], request)


@router.post("/pause")
def pause(request: Pause, service: TheService, _: Operator) -> Overridden:
    """Make pools only observe."""
    return _answer(service, Override(Action.PAUSE, until=request.until), request.names, request)


@router.post("/protect")
def protect(request: Protect, service: TheService, _: Operator) -> Overridden:
    """Keep scaling from releasing workers."""
    return _answer(service, Override(Action.PROTECT, until=request.until), request.names, request)


@router.post("/drain")
def drain(request: Drain, service: TheService, _: Operator) -> Overridden:
    """Close workers or whole pools. Running tasks finish, and then the workers are released."""
    return _answer(service, Override(Action.DRAIN), request.names, request)


def _answer(service: Service, override: Override, names: list[str], request: _Request) -> Overridden:
    texts = step_in(service.controller, override, names, undo=request.undo)
    return Overridden(names=list(texts), reasons=list(filter(None, texts.values())), until=override.until)
