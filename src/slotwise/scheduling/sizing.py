"""Learned memory sizes.

What is known of a kind's need is a set of weighted outcomes: from its own recent attempts or, until one has
succeeded, from other kinds. The sizes tried are the ladder that wastes least over those outcomes.
"""

import math
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from operator import attrgetter
from statistics import fmean
from typing import Annotated, Literal, NamedTuple

from msgspec import DecodeError, Meta, Struct, msgpack

from slotwise.model.units import GB, MB

MOST_KINDS = 10_000  # About 1 KB each, in memory and in the store.
SAMPLE = 64
"""Attempts kept of each kind, and kinds consulted about a new one."""
FLOOR = 32 * MB  # A shell and a small program need about this.
HEADROOM = 1.03  # Peaks are sampled, and so read a little low.
GUESSES = 4
"""After this many failures a task gets its declared size, and after twice as many the largest worker."""

_UNDECLARED = 2 * GB  # Where guessing starts when nothing is declared: a usual share for one CPU.
_BEYOND_A_FAILURE = 1.25  # What ran out at a size needs somewhat more.
_SMALLEST_STEP = 1.2  # A smaller rise would mostly fail again.
_COLD_FAILURE_PRICE = 0.05
"""What a new kind's failure costs, as a share of its declared size. A known kind's costs its usual peak."""

_Size = Annotated[int, Meta(gt=0)]


class _Attempt(Struct, frozen=True, array_like=True, gc=False):
    size: _Size
    """Its peak or, if it ran out, what it was given."""
    ran_out: bool
    run_time: Annotated[float, Meta(ge=1, le=1e12)]
    declared: _Size | None
    input_size: _Size | None
    spiked: bool
    """It succeeded with a peak below `size`, at which its task had run out: sampling misses its spikes."""

    @property
    def need(self) -> float:
        return self.size * (_BEYOND_A_FAILURE if self.ran_out or self.spiked else 1)


class _Summary(Struct, array_like=True):
    version: Literal[1]
    attempts: Annotated[list[_Attempt], Meta(min_length=1, max_length=SAMPLE)]


class _Outcome(NamedTuple):
    need: float
    seconds: float
    """How much of the running time has this need, which decides the waste."""
    tasks: float
    """How many of the tasks have it, which decides the failures."""


class _Ladder:
    """For any size that failed, the next one that costs least, counting all the attempts still to come."""

    def __init__(self, outcomes: Iterable[_Outcome], failure_price: float, steps_an_octave: int) -> None:
        seconds: dict[int, float] = {}
        tasks: dict[int, float] = {}
        for outcome in outcomes:
            step = math.ceil(math.log2(outcome.need) * steps_an_octave - 1e-9)
            seconds[step] = seconds.get(step, 0) + outcome.seconds
            tasks[step] = tasks.get(step, 0) + outcome.tasks
        steps = sorted(seconds)
        self._sizes = [2 ** (step / steps_an_octave) for step in steps]
        self._next = self._sizes.copy()
        running, failing = (_shares_from([weights[step] for step in steps]) for weights in (seconds, tasks))
        # cost[i] is what remains to be paid for the tasks that need sizes[i] or more.
        cost = [0.0] * (len(steps) + 1)
        for i in reversed(range(len(steps))):
            options = zip(self._sizes[i:], cost[i + 1 :], strict=True)
            least, self._next[i] = min([(size * running[i] + rest, size) for size, rest in options])
            cost[i] = least + failure_price * failing[i]

    def above(self, failed: float) -> float:
        index = bisect_right(self._sizes, failed * 1.001)
        return self._next[index] if index < len(self._next) else 2 * failed


def _shares_from(weights: list[float]) -> list[float]:
    """Returns, for each place, the share of the weight that is there or later."""
    sums = list(accumulate(reversed(weights)))
    return [part / sums[-1] for part in reversed(sums)]


class _Kind:
    def __init__(self, attempts: list[_Attempt]) -> None:
        self.attempts = attempts
        self.retries: dict[int, int] = {}
        """For each size given to a retry that has not ended, the size that had failed."""
        self._failures = sum(attempt.ran_out for attempt in attempts)
        self._fits: dict[str, tuple[Callable[[float], float], _Ladder]] = {}
        self._spike = 0.0
        self._news = 0
        self._typical: tuple[float, float] | None = None

    @property
    def is_known(self) -> bool:
        return self._failures < len(self.attempts)

    @property
    def typical(self) -> tuple[float, float]:
        """The kind's need, averaged over running time, and its mean run time."""
        if self._typical is None:
            seconds = sum(attempt.run_time for attempt in self.attempts)
            need = sum(attempt.need * attempt.run_time for attempt in self.attempts) / seconds
            self._typical = need, seconds / len(self.attempts)
        return self._typical

    def add(self, attempt: _Attempt) -> None:
        if self._failures:
            self._settle_a_failure(attempt.size)
        self.attempts.append(attempt)
        self._failures += attempt.ran_out
        if len(self.attempts) > SAMPLE:
            self._failures -= self.attempts.pop(0).ran_out
        self._typical = None
        self._news += 1
        if attempt.ran_out or attempt.spiked or self._news > len(self.attempts) / 8:
            self._fits.clear()
            self._news = 0

    def above(self, failed: int, declared: int | None, input_size: int | None) -> float:
        # Without inputs, a declared size that varies is the best sign of how large a task is.
        predictor, value = ("input_size", input_size) if input_size else ("declared", declared)
        key = predictor if value else ""
        if key not in self._fits:
            self._fits[key] = self._fit(predictor if value else None)
            self._spike = max((attempt.need for attempt in self.attempts if attempt.spiked), default=0)
        trend, ladder = self._fits[key]
        expected = trend(value or 0)
        return max(self._spike, expected * ladder.above(failed / expected))

    def _settle_a_failure(self, size: int) -> None:
        """A failure stands in for its task until a larger size is seen, which is probably its retry's."""
        for index, earlier in enumerate(self.attempts):
            if earlier.ran_out and earlier.size < size:
                del self.attempts[index]
                self._failures -= 1
                return

    def _fit(self, predictor: str | None) -> tuple[Callable[[float], float], _Ladder]:
        """Returns the need as a function of the attempts' field `predictor`, and a ladder of multiples."""
        attempts, trend = self.attempts, None
        if predictor:
            value_of = attrgetter(predictor)
            marked = [attempt for attempt in attempts if value_of(attempt)]
            trend = _trend([(value_of(each), each.size) for each in marked if not each.ran_out])
        if trend:
            needs = [(each.need / trend(value_of(each)), each.run_time) for each in marked]
        else:
            needs = [(each.need, each.run_time) for each in attempts]
        typical = sum(need * seconds for need, seconds in needs) / sum(seconds for _, seconds in needs)
        return trend or (lambda _: 1), _Ladder(_own_outcomes(needs), typical, steps_an_octave=64)


def _own_outcomes(needs: Sequence[tuple[float, float]]) -> Iterator[_Outcome]:
    """Yields the needs seen, and half a task's worth of larger ones, the larger the more they scatter."""
    for need, seconds in needs:
        yield _Outcome(need * HEADROOM, seconds, 1)
    count, largest = len(needs), max(needs)[0] * HEADROOM
    mean_seconds = sum(seconds for _, seconds in needs) / count
    scatter = min(1, math.sqrt((_scatter([need for need, _ in needs]) + 0.05**2) / count))
    for doubling in range(4):
        share = 0.25 / 2**doubling
        yield _Outcome(largest * math.exp(scatter * 2**doubling / 2), share * mean_seconds, share)


def _scatter(values: Sequence[float]) -> float:
    """Returns the sum of squares of the values' logarithms about their mean."""
    logs = [math.log(value) for value in values]
    mean = sum(logs) / len(logs)
    return sum((log - mean) ** 2 for log in logs)


def _trend(points: Sequence[tuple[int, int]]) -> Callable[[float], float] | None:
    """Fits a rising line to (value, peak) by relative error, and returns it if it halves the variance."""
    if len(points) < 4 or len({x for x, _ in points}) < 2:
        return None
    weight = sum(y**-2 for _, y in points)
    mean_x, mean_y = sum(x / y**2 for x, y in points) / weight, sum(1 / y for _, y in points) / weight
    spread = sum(((x - mean_x) / y) ** 2 for x, y in points)
    slope = spread and sum((x - mean_x) * (y - mean_y) / y**2 for x, y in points) / spread
    peaks = [y for _, y in points]
    lowest, highest, widest = min(peaks), max(peaks), max(points)[0]

    def line(x: float) -> float:
        # Beyond what was seen, a need is not trusted to fall, nor to rise faster than in proportion.
        return min(max(lowest, mean_y + slope * (x - mean_x)), highest * max(1, x / widest))

    left = _scatter([y / line(x) for x, y in points]) / (len(points) - 2)
    return line if slope > 0 and left < _scatter(peaks) / (len(points) - 1) / 2 else None


def _cold_outcomes(declared: int | None, others: Sequence[_Kind]) -> Iterator[_Outcome]:
    """Estimates a new kind's need, as a share of its declared size, from that size and from other kinds."""
    size, top = (declared, 1) if declared else (_UNDECLARED, math.inf)
    # The declared size may say little: any share is as likely as half of it.
    for step in range(14):
        yield _Outcome(2 ** (-step / 2), 1 / 14, 1 / 14)
    if declared:
        # Someone may have measured and added a margin, as people do for the few kinds that run long.
        for step in (1, 2, 3):
            yield _Outcome(2 ** (-step / 2), 1 / 6, 1 / 24)
    else:
        for step in range(1, 6):
            yield _Outcome(2**step, 3**-step / 8, 3**-step / 8)
    # It may overstate as far as another kind did. Long kinds count for more, but no one decides.
    weights = [math.sqrt(other.typical[1]) for other in others]
    chance, mean_weight = 1 / (len(others) + 4), fmean(weights or [1])
    for other, weight in zip(others, weights, strict=True):
        share = other.typical[0] / ((declared and other.attempts[-1].declared) or size)
        yield _Outcome(min(top, max(share, FLOOR / size)), chance * weight / mean_weight, chance)


class Sizer:
    """Learns from attempts that have ended, and sizes those to come. All sizes are bytes."""

    def __init__(self, summaries: Mapping[str, bytes] = {}) -> None:
        """`summaries` are what `changed` gave in earlier runs, the most recent last."""
        self._kinds: OrderedDict[str, _Kind | bytes] = OrderedDict(list(summaries.items())[-MOST_KINDS:])
        self._changed: dict[str, _Kind] = {}
        self._cold: dict[int | None, _Ladder] = {}
        self._cold_news = 0
        self.lessons = 0
        """How many attempts it has learned from."""
        self.cold_changes = 0
        """How often its guesses for new kinds have been renewed."""

    def guess(self, kind: str, declared: int | None, input_size: int | None, ceiling: int) -> int:
        """Returns the size of a first attempt."""
        return self._above(0, kind, declared, input_size, ceiling)

    def knows(self, kind: str) -> bool:
        """Returns whether an attempt of the kind has succeeded."""
        history = self._find(kind)
        return history is not None and history.is_known

    def retry(
        self, kind: str, declared: int | None, input_size: int | None, failed: int, guesses: int, ceiling: int
    ) -> int:
        """Returns the size after a task's `guesses`th failure, at `failed`. It skips no declared size."""
        most_guesses = 2 * GUESSES
        if declared and failed < declared:
            ceiling, most_guesses = min(ceiling, declared), GUESSES
        least = (
            ceiling if guesses >= most_guesses else _whole(failed * max(_SMALLEST_STEP, 2 ** (guesses - 2)))
        )
        # The odd megabyte lets `learn` tell a retry from a first attempt.
        size = min(ceiling, max(least, self._above(failed, kind, declared, input_size, ceiling)) + MB)
        if history := self._find(kind):
            if len(history.retries) >= SAMPLE:
                history.retries.clear()
            history.retries.setdefault(size, failed)
        return size

    def learn(
        self,
        kind: str,
        declared: int | None,
        input_size: int | None,
        given: int,
        peak: int | None,
        run_time: float,
        ran_out: bool,
    ) -> None:
        """Learns from an attempt that succeeded, or ran out of memory."""
        size = max(given, peak or 0) if ran_out else peak
        if not size:
            return
        self.lessons += 1
        history = self._find(kind) or _Kind([])
        failed = history.retries.pop(given, 0)
        attempt = (max(size, failed), ran_out, max(1.0, run_time), declared or None, input_size or None)
        history.add(_Attempt(*attempt, spiked=size < failed))
        self._kinds[kind] = self._changed[kind] = history
        self._kinds.move_to_end(kind)
        if len(self._kinds) > MOST_KINDS:
            self._changed.pop(self._kinds.popitem(last=False)[0], None)
        # A kind's first attempts tell most of what it has to say about the next new kind.
        self._cold_news += SAMPLE // len(history.attempts)
        if self._cold_news > 8 * min(SAMPLE, len(self._kinds)):
            self._cold.clear()
            self._cold_news, self.cold_changes = 0, self.cold_changes + 1

    def changed(self) -> dict[str, bytes]:
        """Returns the summaries of the kinds that have learned since the last call."""
        changed, self._changed = self._changed, {}
        return {kind: msgpack.encode(_Summary(1, history.attempts)) for kind, history in changed.items()}

    def _above(
        self, failed: int, kind: str, declared: int | None, input_size: int | None, ceiling: int
    ) -> int:
        history = self._find(kind)
        if history and history.is_known:
            return min(ceiling, max(FLOOR, _whole(history.above(failed, declared, input_size))))
        if history:
            failed = max(failed, *(attempt.size for attempt in history.attempts))
        scale = declared or _UNDECLARED
        size = max(FLOOR, _whole(scale * self._cold_ladder(declared).above(failed / scale)))
        return min(ceiling, declared if declared and failed < declared < size else size)

    def _cold_ladder(self, declared: int | None) -> _Ladder:
        if declared not in self._cold:
            if len(self._cold) >= SAMPLE:
                self._cold.clear()
            recent = list(islice(reversed(self._kinds), SAMPLE))
            outcomes = _cold_outcomes(declared, list(filter(None, map(self._find, recent))))
            self._cold[declared] = _Ladder(outcomes, _COLD_FAILURE_PRICE, steps_an_octave=2)
        return self._cold[declared]

    def _find(self, kind: str) -> _Kind | None:
        """A summary is decoded when first needed. One that this version cannot read is learned anew."""
        found = self._kinds.get(kind)
        if isinstance(found, bytes):
            try:
                found = self._kinds[kind] = _Kind(msgpack.decode(found, type=_Summary).attempts)
            except DecodeError:
                del self._kinds[kind]
                return None
        return found


def _whole(size: float) -> int:
    """Rounds up to an even number of megabytes."""
    return math.ceil(size / (2 * MB)) * 2 * MB
