"""Keeps a pool's overrides and its last minute's releases in its journal, so that a restart finds them."""

import msgspec

from slotwise.model.overrides import Action, Override
from slotwise.model.units import MINUTE
from slotwise.store.journal import PoolJournal

_OVERRIDES, _RELEASES = "overrides", "releases"


class Overrides:
    """Changes are stored with the next commit. Every method needs the store's lock."""

    def __init__(self, journal: PoolJournal) -> None:
        self._journal = journal
        self.all = msgspec.json.decode(journal.get(_OVERRIDES) or "[]", type=tuple[Override, ...])
        self._releases = msgspec.json.decode(journal.get(_RELEASES) or "[]", type=list[tuple[float, int]])

    def get(self, action: Action, worker: str = "") -> Override | None:
        return next((each for each in self.all if (each.action, each.worker) == (action, worker)), None)

    def set(self, override: Override) -> None:
        """It takes the place of an earlier one of its action for the pool, or of any for its worker."""
        for action in Action if override.worker else [override.action]:
            self.lift(action, override.worker)
        self._save((*self.all, override))

    def lift(self, action: Action, worker: str = "") -> Override | None:
        if found := self.get(action, worker):
            self._save(tuple(each for each in self.all if each is not found))
        return found

    def releases(self, now: float) -> list[tuple[float, int]]:
        """Returns when idle workers were released in the last minute, and how many, oldest first."""
        return [(when, count) for when, count in self._releases if abs(now - when) < MINUTE]

    def note_release(self, count: int, now: float) -> None:
        self._releases = [*self.releases(now), (now, count)]
        self._journal.stage(_RELEASES, msgspec.json.encode(self._releases).decode())

    def _save(self, overrides: tuple[Override, ...]) -> None:
        self.all = overrides
        self._journal.stage(_OVERRIDES, msgspec.json.encode(overrides).decode() if overrides else None)
