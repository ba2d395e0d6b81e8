"""How long each kind runs, learned from attempts that have ended."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from slotwise.model.resources import Resources
from slotwise.model.snapshots import Chances
from slotwise.model.units import DAY
from slotwise.scheduling.sizing import MOST_KINDS

TIMES = tuple(2 ** (step / 2) for step in range(4, 43))
"""The ages, from 4 s to 24 days, at which a forecast gives the chance that an attempt still runs."""

_WEIGHT_OF_LATEST = 0.2  # About the last five attempts.
_FADING_OF_LONGEST = 0.05
"""How far `longest` moves towards each shorter run. One long run is forgotten over some 50 others."""
_MOST_RECENT = 32  # Older ones have faded to nothing.
_MOST_FORECASTS_OF_A_KIND = 64  # Bounds a cache.
# How much an earlier attempt counts: less for each like it since, and less if it asked for something else.
_FADING, _OTHER_TIME_LIMIT, _OTHER_CPUS = 0.75, 1 / 8, 1 / 3
_WEIGHT_OF_UNKNOWN = 0.5  # In attempts: one that was seen already outweighs it.
_SHARE_REACHING_LIMIT = 0.3  # Chosen on the logs in docs/results.md.
_SHARPNESS = 6
"""How narrowly a past run time is believed. At 6, it stands for those within about 30% of it."""
_PAST_THE_LIMIT = 1.2  # Times an attempt's time limit. From there on, no run time seen counts.
_LONGEST_WITHOUT_LIMIT = 2 * DAY  # What an unknown kind with no time limit is taken to run at most.


class _Summary(msgspec.Struct):
    typical: float | None = None
    longest: float | None = None
    """The longest run of late, among successes and attempts that outlasted their workers."""
    recent: list[tuple[float, int, float | None]] = []
    """How long attempts held their room, with their millicpus and time limits. The latest is last."""


@dataclass(frozen=True)
class Forecast:
    """How long an attempt will hold its room."""

    chances: Chances
    limit: float | None

    def lasting(self, age: float, ahead: tuple[float, ...]) -> list[float]:
        """Returns the chances that an attempt of that `age` still runs so many seconds from now."""
        so_far = self._outlasts(age)
        return [self._outlasts(age + seconds) / so_far for seconds in ahead]

    def _outlasts(self, seconds: float) -> float:
        curve, index = self._curve, bisect_right(TIMES, seconds)
        if index == 0 or index == len(TIMES):
            return curve[-1 if index else 0]
        part = (seconds - TIMES[index - 1]) / (TIMES[index] - TIMES[index - 1])
        return curve[index - 1] + part * (curve[index] - curve[index - 1])

    @cached_property
    def _curve(self) -> list[float]:
        unknown = 1 - sum(chance for _, chance in self.chances)
        seen = [(max(seconds, 1e-3) ** -_SHARPNESS, chance) for seconds, chance in self.chances]
        curve = []
        for time in TIMES:
            # Never zero: an attempt that outlives all expectation is taken to go on in proportion to its age.
            outlasts = 1e-4 / math.sqrt(time) + unknown * self._outlasts_if_unknown(time)
            if self.limit is None or time < _PAST_THE_LIMIT * self.limit:
                power = time**_SHARPNESS
                outlasts += sum([chance / (1 + power * inverse) for inverse, chance in seen])
            curve.append(outlasts)
        return curve

    def _outlasts_if_unknown(self, time: float) -> float:
        """With no history, every order of magnitude is as likely, and some tasks run to their limit."""
        longest = max(self.limit or _LONGEST_WITHOUT_LIMIT, 2 * TIMES[0])
        spread = max(0, 1 - math.log(time / TIMES[0]) / math.log(longest / TIMES[0]))
        if self.limit is None:
            return spread
        return (1 - _SHARE_REACHING_LIMIT) * spread + _SHARE_REACHING_LIMIT * (time < self.limit)


class RunTimes:
    def __init__(self, summaries: Mapping[str, bytes] = {}) -> None:
        """`summaries` are in the order of their last change, as the kinds here stay."""
        latest = list(summaries.items())[-MOST_KINDS:]
        self._kinds = {kind: msgspec.json.decode(data, type=_Summary) for kind, data in latest}
        self._forecasts: dict[str, dict[tuple[int, float | None], Forecast]] = {}
        self._changed: set[str] = set()

    def learn(self, kind: str, run_time: float) -> None:
        """Learns from an attempt that has succeeded."""
        summary = self._changing(kind)
        typical = run_time if summary.typical is None else summary.typical
        summary.typical = typical + _WEIGHT_OF_LATEST * (run_time - typical)
        longest = summary.longest or 0
        summary.longest = max(run_time, longest + _FADING_OF_LONGEST * (run_time - longest))

    def outlasted(self, kind: str, seconds: float) -> None:
        """Learns from an attempt that its worker's end cut off after so long."""
        summary = self._changing(kind)
        summary.longest = max(summary.longest or 0, seconds)

    def held(self, kind: str, given: Resources, seconds: float) -> None:
        """Learns how long an attempt held its room, whether or not it succeeded."""
        recent = self._changing(kind).recent
        recent.append((round(max(0, seconds), 3), given.millicpus, given.time))
        del recent[:-_MOST_RECENT]
        self._forecasts.pop(kind, None)

    def typical(self, kind: str) -> float | None:
        return summary.typical if (summary := self._kinds.get(kind)) else None

    def longest(self, kind: str) -> float | None:
        return summary.longest if (summary := self._kinds.get(kind)) else None

    def forecast(self, kind: str, need: Resources) -> Forecast:
        # Kinds that have no history share theirs, so that nothing is kept for them.
        known = self._forecasts.setdefault(kind if kind in self._kinds else "", {})
        key = need.millicpus, need.time
        if key not in known:
            if len(known) >= _MOST_FORECASTS_OF_A_KIND:
                known.clear()
            known[key] = Forecast(_chances(self._kinds.get(kind) or _Summary(), need), need.time)
        return known[key]

    def changed(self) -> dict[str, bytes]:
        """Returns the summaries to store, of the kinds that changed since the last call."""
        kinds, self._changed = self._changed, set()
        return {kind: msgspec.json.encode(self._kinds[kind]) for kind in sorted(kinds)}

    def _changing(self, kind: str) -> _Summary:
        summary = self._kinds[kind] = self._kinds.pop(kind, _Summary())
        self._changed.add(kind)
        if len(self._kinds) > MOST_KINDS:
            oldest = next(iter(self._kinds))
            del self._kinds[oldest]
            self._forecasts.pop(oldest, None)
            self._changed.discard(oldest)
        return summary


def _chances(summary: _Summary, need: Resources) -> Chances:
    """Weighs the kind's recent run times. One under another time limit is scaled to this one."""
    weighted, fade = [], 1.0
    for seconds, millicpus, limit in reversed(summary.recent):
        likeness = 1 if millicpus == need.millicpus else _OTHER_CPUS
        if limit != need.time:
            likeness *= _OTHER_TIME_LIMIT
            seconds *= need.time / limit if need.time and limit else 1
        weighted.append((seconds, likeness * fade))
        fade *= _FADING**likeness
    total = _WEIGHT_OF_UNKNOWN + sum(weight for _, weight in weighted)
    return tuple(sorted((seconds, weight / total) for seconds, weight in weighted))
