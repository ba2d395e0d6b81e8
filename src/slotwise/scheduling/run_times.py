"""How long each kind runs, learned from attempts that have ended."""

from collections.abc import Mapping

import msgspec

_WEIGHT_OF_LATEST = 0.2


class _Summary(msgspec.Struct):
    typical: float
    longest: float


class RunTimes:
    def __init__(self, summaries: Mapping[str, bytes] = {}) -> None:
        self._kinds = {kind: msgspec.json.decode(data, type=_Summary) for kind, data in summaries.items()}
        self._changed: set[str] = set()

    def learn(self, kind: str, run_time: float) -> None:
        summary = self._kinds.setdefault(kind, _Summary(run_time, run_time))
        summary.typical += _WEIGHT_OF_LATEST * (run_time - summary.typical)
        summary.longest = max(summary.longest, run_time)
        self._changed.add(kind)

    def typical(self, kind: str) -> float | None:
        return summary.typical if (summary := self._kinds.get(kind)) else None

    def longest(self, kind: str) -> float | None:
        return summary.longest if (summary := self._kinds.get(kind)) else None

    def changed(self) -> dict[str, bytes]:
        """The summaries to store, of the kinds that changed since the last call."""
        kinds, self._changed = self._changed, set()
        return {kind: msgspec.json.encode(self._kinds[kind]) for kind in sorted(kinds)}
