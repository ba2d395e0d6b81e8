"""When a replay's pools tick: as a service's would, less the ticks that could decide nothing new."""

import math
from collections.abc import Mapping
from functools import partial

from slotwise.controller.cadence import REMOTE_GAP, WATCH_SECONDS, watched
from slotwise.controller.controller import Controller
from slotwise.model.plans import Plan
from slotwise.replay.spark_master import VirtualMaster
from slotwise.replay.timeline import Phase, Timeline
from slotwise.scaling.schedules import next_firing

_ROUNDING = 1e-4  # Seconds: above the error of adding to an epoch time, and below any period.


class Ticks:
    def __init__(
        self, controller: Controller, timeline: Timeline, masters: Mapping[str, VirtualMaster]
    ) -> None:
        self._controller, self._timeline, self._masters = controller, timeline, masters
        self._watches: set[tuple[str, float]] = set()
        self._last: dict[str, float] = {}
        self._next: dict[str, float] = {}

    def tick_when_due(self) -> None:
        """Something has happened, so each pool's next periodic tick counts."""
        for name in self._controller.pools:
            self._periodic(name, self._timeline.now)

    def spark_changed(self, name: str) -> None:
        """The master of this pool has something new to show."""
        for peer in self._masters[name].pools:
            self._periodic(peer, self._timeline.now)
        self._watch_from(name, self._timeline.now)

    def _watch_from(self, name: str, earliest: float) -> None:
        when = math.ceil(earliest / WATCH_SECONDS) * WATCH_SECONDS
        for peer in watched(self._controller.pools[each] for each in self._masters[name].pools):
            if (peer, when) not in self._watches:
                self._watches.add((peer, when))
                self._timeline.at(when, Phase.TICK, partial(self._watch, peer, when))

    def _watch(self, name: str, due: float) -> None:
        self._watches.remove((name, due))
        self._controller.watch(name)
        self._follow_spark(name, self._controller.preview(self._controller.pools[name])[0])

    def _follow_spark(self, name: str, plan: Plan) -> None:
        timeline, pool = self._timeline, self._controller.pools[name]
        if plan.next_change is not None:
            self._watch_from(name, max(plan.next_change - timeline.epoch, timeline.now) + _ROUNDING)
        # A head start lapses, and a worker near the end of its life is replaced, at times that no plan names.
        has_head_start = plan.outlooks and not self._masters[name].has_waiting
        if has_head_start or (pool.settings.lifetime and pool.status.busy):
            self._periodic(name, timeline.now)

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
        if name in self._masters:
            self._follow_spark(name, plan)
        if pool.health.back_off:
            self._periodic(name, pool.health.rest_until)
