"""When a replay's pools tick: as a service's would, less the ticks that could decide nothing new."""

import math
from collections.abc import Mapping
from functools import partial

from slotwise.controller.cadence import REMOTE_GAP, WATCH_SECONDS
from slotwise.controller.controller import Controller
from slotwise.replay.spark.master import VirtualMaster
from slotwise.replay.timeline import Phase, Timeline
from slotwise.scaling.schedules import next_firing

_ROUNDING = 1e-4  # Seconds: above the error of adding to an epoch time, and below any period.


class Ticks:
    def __init__(
        self, controller: Controller, timeline: Timeline, masters: Mapping[str, VirtualMaster]
    ) -> None:
        self._controller, self._timeline, self._masters = controller, timeline, masters
        self._last: dict[str, float] = {}
        self._next: dict[str, float] = {}

    def tick_when_due(self) -> None:
        """Something has happened, so each pool's next periodic tick counts."""
        for name in self._controller.pools:
            self._periodic(name, self._timeline.now)

    def spark_changed(self, name: str, is_urgent: bool) -> None:
        """The master of this pool has something new to show. A service reads it between ticks too."""
        for peer in self._masters[name].pools:
            self._periodic(peer, self._timeline.now)
            if is_urgent and self._controller.pools[peer].ticks_early:
                self._no_later(peer, max(self._timeline.now + WATCH_SECONDS, self._last[peer] + REMOTE_GAP))

    def wake(self, name: str) -> None:
        now, period = self._timeline.now, self._controller.pools[name].period
        # A tick that was skipped counts too, or skipping would bring this one forward.
        last = max(self._last.get(name, -math.inf), (math.ceil((now - _ROUNDING) / period) - 1) * period)
        self._no_later(name, max(now, last + min(REMOTE_GAP, period)))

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
            self.tick_when_due()
        # One pool's schedule can move work to another.
        schedules = [each for peer in self._controller.pools.values() for each in peer.settings.schedules]
        for when in (plan.next_change, next_firing(schedules, timeline.time())):
            if when is not None:
                self._periodic(name, when - timeline.epoch)
        if name in self._masters and self._masters[name].moves_unseen:
            self._periodic(name, timeline.now)
        if pool.health.back_off:
            self._periodic(name, pool.health.rest_until)
