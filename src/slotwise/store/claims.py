"""Finds the tasks that write a path."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from slotwise.model.files import Claim
from slotwise.model.paths import and_parents
from slotwise.store.batches import PART, as_json
from slotwise.store.database import Store

_CLAIMANTS = """
    SELECT place, id, batch, finished IS NULL FROM (
        SELECT place, task FROM claims WHERE place IN (SELECT value FROM json_each(?1))
        UNION SELECT place, task FROM json_each(?2)
        JOIN claims ON place > value || '/' AND place < value || '0'
    ) JOIN tasks ON id = task WHERE (SELECT accepted FROM batches WHERE batches.id = batch)
"""


class Claimant(NamedTuple):
    place: str
    task: int
    batch: int
    is_unfinished: bool


def claimants(store: Store, places: Collection[str]) -> Iterator[Claimant]:
    """Yields the claims that are at, above or below any of the places, some of them more than once."""
    listed = list(places) if store.row("SELECT 1 FROM claims") else []
    for start in range(0, len(listed), PART):
        part = listed[start : start + PART]
        above = list({each for place in part for each in and_parents(place)})
        yield from map(Claimant._make, list(store.rows(_CLAIMANTS, as_json(above) or "[]", as_json(part))))


def claims_of(store: Store, task: int) -> list[Claim]:
    return list(map(Claim._make, store.rows("SELECT path, place FROM claims WHERE task = ?", task)))


def supervisors_above(store: Store, parent: int | None) -> set[int]:
    """Returns the supervisor, and all those that it descends from."""
    found = set()
    while parent is not None:
        found.add(parent)
        query = "SELECT parent FROM batches WHERE id = (SELECT batch FROM tasks WHERE id = ?)"
        (parent,) = store.row(query, parent) or (None,)
    return found
