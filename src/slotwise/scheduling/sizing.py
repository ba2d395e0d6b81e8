"""Learned memory sizes."""

import struct
from collections.abc import Mapping

from slotwise.model.units import GB, MB

_SUMMARY = struct.Struct("<BQ")


class Sizer:
    """Sizes each kind a little above the largest peak that it has had."""

    def __init__(self, summaries: Mapping[str, bytes] = {}) -> None:
        self._peaks: dict[str, int] = {kind: _SUMMARY.unpack(data)[1] for kind, data in summaries.items()}
        self._changed: set[str] = set()

    def guess(self, kind: str, declared: int | None, input_size: int | None, ceiling: int) -> int:
        peak = self._peaks.get(kind)
        return min(ceiling, (declared or GB) if peak is None else max(64 * MB, peak * 11 // 10))

    def retry(
        self, kind: str, declared: int | None, input_size: int | None, failed: int, guesses: int, ceiling: int
    ) -> int:
        top = min(declared, ceiling) if declared and failed < declared else ceiling
        return top if guesses >= 3 else min(top, failed * 2)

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
        need = given if ran_out else peak
        if need and need > self._peaks.get(kind, 0):
            self._peaks[kind] = need
            self._changed.add(kind)

    def changed(self) -> dict[str, bytes]:
        kinds, self._changed = self._changed, set()
        return {kind: _SUMMARY.pack(0, self._peaks[kind]) for kind in kinds}
