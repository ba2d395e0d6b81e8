"""The service's periodic work on its records: pushing them, and keeping the state folder bounded."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import structlog

from slotwise.controller.controller import Controller
from slotwise.model.clock import Clock
from slotwise.model.ownership import Owner
from slotwise.service.push import Pusher
from slotwise.service.ticker import Ticker
from slotwise.store.allocation import save_basis
from slotwise.store.database import StoreError
from slotwise.store.outbox import outbox_size
from slotwise.store.retention import Retention

log = structlog.get_logger()

LAST_PUSH_SECONDS = 5  # Well within what systemd and Kubernetes allow a stop.

_PERIOD = 1  # Seconds. A look that finds nothing to do is cheap.
_SLICE, _GAP = 0.05, 0.15
"""A sweep works for a slice of time in each gap."""
_REST_PER_WORK, _LONGEST_REST = 100, 60  # Sweeps take about 1% of the time.


def schedule_upkeep(controller: Controller, ticker: Ticker) -> None:
    store, clock = controller.store, controller.clock
    owner = Owner.read(store.path.parent) if store.path else None
    retention = Retention(store, owner.batch if owner else None)
    sweeps = {
        "retention": lambda: retention.sweep(controller.settings.records, clock.time()),
        "output": lambda: retention.trim_output(controller.settings.records.output_total),
    }
    for name, sweep in sweeps.items():
        _while_busy(controller, ticker, name, _PacedSweep(sweep, clock).work, _GAP)
    pusher = Pusher(store, clock)
    _while_busy(controller, ticker, "push", lambda: pusher.push(controller.settings.records.push), 0)
    ticker.every("allocation basis", _PERIOD, lambda: _save_basis(controller))


def finish(controller: Controller) -> None:
    """Saves and pushes once the ticker has stopped. What takes too long waits for the next start."""
    store, clock, settings = controller.store, controller.clock, controller.settings.records.push
    with suppress(StoreError):
        _save_basis(controller)
        store.commit()
    if controller.tasks.stood_down or settings is None:
        return
    pusher, deadline = Pusher(store, clock), clock.monotonic() + LAST_PUSH_SECONDS
    while (left := deadline - clock.monotonic()) > 0 and pusher.push(settings, left):
        pass
    if unpushed := outbox_size(store):
        log.warning("records are left to push at the next start", count=unpushed)


def _save_basis(controller: Controller) -> None:
    save_basis(controller.store, controller.settings.scheduler, controller.tasks.queries.pools)


def _while_busy(
    controller: Controller, ticker: Ticker, name: str, work: Callable[[], bool], gap: float
) -> None:
    """Schedules `work`, which does a little and says whether there is more, so a stop never waits long."""

    def run() -> None:
        # A copy of a state folder must not push its original's records, nor thin out what may be a backup.
        if not controller.tasks.stood_down and work():
            ticker.wake(name)

    ticker.every(name, _PERIOD, run, gap)


class _PacedSweep:
    """Runs a sweep a slice at a time, and rests after it in proportion to what it took."""

    def __init__(self, sweep: Callable[[], Iterator[None]], clock: Clock) -> None:
        self._sweep, self._clock = sweep, clock
        self._steps: Iterator[None] | None = None
        self._spent, self._due = 0.0, -math.inf

    def work(self) -> bool:
        clock = self._clock
        if (began := clock.monotonic()) < self._due:
            return False
        # Taken out while it runs, so that a sweep which fails starts afresh.
        steps, self._steps = self._steps or self._sweep(), None
        for _ in steps:
            if (spent := clock.monotonic() - began) >= _SLICE:
                self._steps, self._spent = steps, self._spent + spent
                return True
            clock.sleep(0)
        now = clock.monotonic()
        rest = min(_LONGEST_REST, _REST_PER_WORK * (self._spent + now - began))
        self._spent, self._due = 0, now + rest
        return False
