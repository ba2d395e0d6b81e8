"""What tasks have made, and from what. These records decide resuming and deleting, and outlive retention."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import msgspec

from slotwise.model.files import Claim, OutputRecord, Stamp
from slotwise.model.paths import and_parents
from slotwise.store.batches import PART, as_json
from slotwise.store.database import Store

_decode_record = msgspec.json.Decoder(OutputRecord).decode
_decode_stamps = msgspec.json.Decoder(dict[str, Stamp]).decode
_decode_paths = msgspec.json.Decoder(tuple[str, ...]).decode
_IN = "IN (SELECT value FROM json_each(?))"


class Success(NamedTuple):
    task: int
    recipe: bytes
    workdir: str
    basis: int
    began: float
    ended: float
    """`began` and `ended` are by the controller's clock."""
    pool: str | None
    host: str | None
    stamps: Mapping[str, Stamp]
    """The stamps of its inputs at its start and its results at its end, by pattern from `workdir`."""
    results: tuple[str, ...]
    """Which of those are its results."""
    run_file: str | None
    parent: int | None


class Output(NamedTuple):
    made_by: int | None = None
    record: OutputRecord = OutputRecord()


def write_success(store: Store, success: Success) -> None:
    store.write(
        "INSERT OR REPLACE INTO successes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *success[:8],
        as_json(success.stamps),
        as_json(success.results),
        *success[10:],
    )


def write_output(store: Store, claim: Claim, output: Output) -> None:
    store.write(
        "INSERT INTO outputs VALUES (?1, ?2, ?3, ?4)"
        " ON CONFLICT (path) DO UPDATE SET place = ?2, made_by = ?3, record = ?4",
        *claim,
        output.made_by,
        msgspec.json.encode(output.record).decode(),
    )


def unsettle(store: Store, place: str) -> None:
    """Marks the outputs at, above or below a place as unsettled, since an attempt may now write there."""
    store.write(
        "UPDATE outputs SET record = json_remove(record, '$.is_settled')"
        f" WHERE place {_IN} OR (place > ?2 || '/' AND place < ?2 || '0')",
        as_json(list(and_parents(place))),
        place,
    )


def write_earlier_task(store: Store, task: int, claims: Collection[Claim], basis: int) -> None:
    """Adds the claims and the basis of a task that an earlier format stored without them."""
    store.write_many("INSERT INTO claims VALUES (?, ?, ?)", [(task, *each) for each in claims])
    if basis:
        store.update("tasks", {"id": task}, basis=basis)


def release_successes(store: Store, file: str, kept: Collection[int]) -> None:
    """Detaches all of a file's successes from it but those that its new run has kept."""
    store.write(
        f"UPDATE successes SET run_file = NULL WHERE run_file = ? AND NOT task {_IN}",
        file,
        as_json(list(kept)) or "[]",
    )


def outputs_at(store: Store, paths: Collection[str]) -> dict[str, Output]:
    query = f"SELECT path, made_by, record FROM outputs WHERE path {_IN}"
    return {
        path: Output(made_by, _decode_record(record))
        for part in _parts(paths)
        for path, made_by, record in store.rows(query, part)
    }


def successes_by_id(store: Store, ids: Collection[int]) -> dict[int, Success]:
    return {each.task: each for part in _parts(ids) for each in _successes(store, f"task {_IN}", part)}


def successes_of_run(store: Store, file: str) -> dict[int, Success]:
    return {each.task: each for each in _successes(store, "run_file = ? ORDER BY task", file)}


def successes_below(store: Store, supervisor: int) -> Iterator[Success]:
    """Yields those of the tasks that it submitted, at any depth."""
    unvisited = [supervisor]
    while unvisited:
        children = list(_successes(store, "parent = ?", unvisited.pop()))
        unvisited += (child.task for child in children)
        yield from children


def _successes(store: Store, condition: str, parameter: object) -> Iterator[Success]:
    for *first, stamps, results, run_file, parent in store.rows(
        f"SELECT * FROM successes WHERE {condition}", parameter
    ):
        files = _decode_stamps(stamps) if stamps else {}, _decode_paths(results) if results else ()
        yield Success._make((*first, *files, run_file, parent))


def _parts(values: Collection[object]) -> Iterator[str | None]:
    listed = list(values)
    return (as_json(listed[start : start + PART]) for start in range(0, len(listed), PART))
