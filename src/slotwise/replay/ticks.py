"""When a replay's pools tick: as a service's would, less the ticks that could decide nothing new."""

import math
from functools import partial

from slotwise.controller.controller import Controller
from slotwise.replay.timeline import Phase, Timeline
from slotwise.scaling.schedules import next_firing

_WAKE_GAP = 1.0
"""As for a pool on a shared cluster."""
_ROUNDING = 1e-4


class Ticks:
    def __init__(self, controller: Controller, timeline: Timeline) -> None:
        self._controller, self._timeline = controller, timeline
        self._last: dict[str, float] = {}
        self._next: dict[str, float] = {}
        controller.wake = self._wake

    def stir(self) -> None:
        """Something has happened, so each pool's next periodic tick counts."""
        for name in self._controller.pools:
            self._periodic(name, self._timeline.now)

    def _wake(self, name: str) -> None:
        now, period = self._timeline.now, self._controller.pools[name].period
        # A tick that was skipped counts too, or skipping would bring this one forward.
        last = max(self._last.get(name, -math.inf), (math.ceil((now - _ROUNDING) / period) - 1) * period)
        self._no_later(name, max(now, last + min(_WAKE_GAP, period)))

    def _periodic(self, name: str, earliest: float) -> None:
        period = self._controller.pools[name].period
        earliest = max(earliest - _ROUNDING, self._last.get(name, -math.inf) + _ROUNDING)
        self._no_later(name, math.ceil(earliest / period) * period)

    def _no_later(self, name: str, when: float) -> None:
        if when < self._next.get(name, math.inf):
            self._next[name] = when
            self._timeline.at(when, Phase.TICK, partial(self._tick, name, when))

    def _tick(self, name: str, due: float) -> None:
        if self._next.get(name) != due:
            return
        timeline, pool = self._timeline, self._controller.pools[name]
        del self._next[name]
        self._last[name] = timeline.now
        plan = self._controller.tick(name)
        assert plan
        if any(part.changes for part in plan.pools):
            self.stir()
        # One pool's schedule can move work to another.
        schedules = [each for peer in self._controller.pools.values() for each in peer.settings.schedules]
        for when in (plan.next_change, next_firing(schedules, timeline.time())):
            if when is not None:
                self._periodic(name, when - timeline.epoch)
        if pool.health.resting:
            self._periodic(name, pool.health.rest_until)
