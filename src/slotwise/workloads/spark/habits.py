"""When each application, and each name, is likely to want workers next. Instants are epoch seconds."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import exp, inf
from statistics import median
from typing import NamedTuple

from slotwise.model.applications import Burst, FirstJob
from slotwise.model.reasons import Reason, Why
from slotwise.workloads.spark.reading import Allocation, Application

REMEMBERED = 1000
"""Applications. On a busy cluster that reaches back to a nightly job's last runs."""
_COMPARED = 10
"""The latest pauses or first jobs that count, so that a change of habit is followed soon."""
_LATEST_BURSTS = 3  # An application's next job is taken to be like one of these.
_SAME_BURST = 10  # Seconds. The jobs of one query or one script follow each other within this.
_RETURN = 1.0
"""An application that has rested for t seconds is taken to come back at a rate of this over t."""
_WEIGHT_OF_PRIOR = 2  # That rule counts as much as this many of its own pauses.
_KEEP_AHEAD, _START_AHEAD = 2.0, 1.2
"""In boots. Releasing a worker that is needed within two saves nothing, and a start needs just over one."""
_ARRIVALS_FADE = 1800  # Seconds. The rate of new applications follows the time of day.
_PUNCTUAL, _JITTER = 0.05, 30
"""Runs come from a schedule if their gaps agree to this share, plus the seconds by which a start varies."""
_ARRIVALS = Why.EXPECTED_ARRIVALS()
_NUMBER = re.compile(r"\d+")


class Prospect(NamedTuple):
    """Work that may come. Rates are chances a second."""

    reason: Reason
    burst: Burst
    has: int
    """The millicpus that its application already holds, or is being given."""
    rate: float
    """Over the time for which an idle worker would be kept for it."""
    due: float = 0
    """The rate, about a boot from now, that comes from its own timetable."""


@dataclass(slots=True)
class Rhythm:
    """One running application's bursts of jobs, and the pauses between them."""

    bursts: deque[Burst] = field(default_factory=lambda: deque(maxlen=_LATEST_BURSTS))
    pauses: deque[float] = field(default_factory=lambda: deque(maxlen=_COMPARED))
    last_job: float = -inf
    last_wide: float = -inf
    """When it last could use half of what its latest burst could at most."""

    def is_resting(self, now: float) -> bool:
        return now - self.last_job > _SAME_BURST

    def follow(self, millicpus: int, core_seconds: float, now: float, *, was_running: bool) -> None:
        """Notes that a job runs, or has just ended: what it can use, and its work since the last call."""
        if self.is_resting(now) and not was_running:
            self.pauses.extend([now - self.last_job] if self.bursts else [])
            self.bursts.append(Burst(0, 0))
        burst = self.bursts[-1]
        self.bursts[-1] = Burst(max(burst.millicpus, millicpus), burst.core_seconds + core_seconds)
        self.last_job = now
        if 2 * millicpus >= burst.millicpus:
            self.last_wide = now


class _Timetable(NamedTuple):
    name: str
    due: float
    leeway: float
    burst: Burst


class Habits:
    def __init__(self, first_jobs: Iterable[FirstJob]) -> None:
        self.rhythms: dict[str, Rhythm] = {}
        """By running application."""
        self._by_name: dict[str, deque[FirstJob]] = {}
        self._latest: deque[FirstJob] = deque(maxlen=_COMPARED)
        self._unscheduled: deque[FirstJob] = deque(maxlen=REMEMBERED)
        self._timetables: dict[str, _Timetable] = {}
        for each in first_jobs:
            self.remember(each)

    def remember(self, first: FirstJob) -> None:
        key = _kind(first.name)
        runs = self._by_name[key] = self._by_name.pop(key, deque(maxlen=_COMPARED))
        runs.append(first)
        self._latest.append(first)
        self._timetables.pop(key, None)
        if timetable := _timetable(runs):
            self._timetables[key] = timetable
        elif first.burst.millicpus:
            self._unscheduled.append(first)
        if len(self._by_name) > REMEMBERED:
            del self._by_name[oldest := next(iter(self._by_name))]
            self._timetables.pop(oldest, None)

    def bursts_of(self, app: Application) -> list[Burst]:
        """Returns its latest bursts, after those with which earlier runs of its name began."""
        runs = self._by_name.get(_kind(app.name), ())
        return [*(run.burst for run in runs), *self.rhythms[app.id].bursts][-_LATEST_BURSTS - 1 :]

    def prospects(self, apps: Sequence[tuple[Application, int]], boot: float, now: float) -> list[Prospect]:
        """Each application comes with the millicpus that it holds or is being given."""
        found = [each for app, has in apps for each in self._of_application(app, has, boot, now)]
        started = {_kind(app.name): app.started for app, _ in apps}
        for key, each in self._timetables.items():
            opens, closes = _window(each, boot)
            if opens <= now < closes and started.get(key, -inf) < opens:
                rate = 1 / (boot + each.leeway)
                found.append(Prospect(Why.EXPECTED_RUN(application=each.name), each.burst, 0, rate, rate))
        for first in reversed(self._unscheduled):
            if (age := max(0, now - first.started) / _ARRIVALS_FADE) > 4:  # It has faded to 2%.
                break
            rate = exp(-age) / _ARRIVALS_FADE
            found.append(Prospect(_ARRIVALS, first.burst, 0, rate))
        return found

    def next_change(self, boot: float, now: float) -> float:
        """Returns when a timetable next opens or closes, or an application nears the end of a usual pause."""
        edges = [edge for each in self._timetables.values() for edge in _window(each, boot)]
        for rhythm in self.rhythms.values():
            edges += [rhythm.last_job + pause - _START_AHEAD * boot for pause in rhythm.pauses]
        return min((edge for edge in edges if edge > now), default=inf)

    def _of_application(self, app: Application, has: int, boot: float, now: float) -> Iterator[Prospect]:
        """Any other kind of application asks for all its executors at once, and keeps them."""
        if app.allocation is not Allocation.DYNAMIC:
            return
        if (rhythm := self.rhythms.get(app.id)) and rhythm.bursts:
            bursts, pauses = list(rhythm.bursts)[-1 if app.runs_job else 0 :], list(rhythm.pauses)
            rested = now - (rhythm.last_wide if app.runs_job else rhythm.last_job)
            pauses = [] if app.runs_job else pauses
        else:
            alike = self._by_name.get(_kind(app.name), self._latest)
            bursts = [first.burst for first in alike if first.burst.millicpus][-_LATEST_BURSTS:]
            pauses, rested = [first.delay for first in alike], now - app.started
        rate = sum(_rates(pauses, max(0, rested), _KEEP_AHEAD * boot))
        due, _ = _rates(pauses, max(0, rested), _START_AHEAD * boot)
        reason = Why.EXPECTED_JOB(application=app.name)
        for burst in bursts:
            if burst.millicpus > has:
                yield Prospect(reason, burst, has, rate / len(bursts), due / len(bursts))


def _kind(name: str) -> str:
    """Runs of one job often have their date or number in their name."""
    return _NUMBER.sub("#", name)


def _rates(pauses: Sequence[float], rested: float, window: float) -> tuple[float, float]:
    """Returns the rate at which such a rest ends within the window: by its pauses, and by rule."""
    left = [pause - rested for pause in pauses if pause > rested]
    exposure = sum(min(each, window) for each in left) + _WEIGHT_OF_PRIOR * window
    by_rule = _RETURN / (rested + window / 2)
    return sum(each <= window for each in left) / exposure, by_rule * _WEIGHT_OF_PRIOR * window / exposure


def _timetable(runs: Sequence[FirstJob]) -> _Timetable | None:
    latest = sorted(runs, key=lambda run: run.started)[-4:]
    gaps = [later.started - earlier.started for earlier, later in pairwise(latest)]
    if len(gaps) < 2 or not (last := latest[-1]).burst.millicpus:
        return None
    gap, spread = median(gaps), max(gaps) - min(gaps)
    if spread > min(_PUNCTUAL * gap + _JITTER, gap / 2):
        return None
    return _Timetable(last.name, last.started + gap + last.delay, spread / 2, last.burst)


def _window(timetable: _Timetable, boot: float) -> tuple[float, float]:
    return timetable.due - timetable.leeway - boot, timetable.due + timetable.leeway + boot
