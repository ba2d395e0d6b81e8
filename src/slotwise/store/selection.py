"""Finds the tasks that a user means by `7`, `align`, `align:S042` or `--batch 2`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from slotwise.model.errors import InputError
from slotwise.model.tasks import Status
from slotwise.store.batches import as_json, with_descendants
from slotwise.store.database import Store

MOST_NAMES = 200  # Within SQLite's limit on the depth of an expression.
_LARGEST_ID = 2**63 - 1  # SQLite's.
_RUNS = "FROM batches WHERE run_file IS NOT NULL"
REPLACED = f"SELECT id {_RUNS} EXCEPT SELECT max(id) {_RUNS} GROUP BY run_file"
"""The batches of all but the latest run of each file. A kind does not mean their tasks."""
# A kind may itself hold colons, so the kind is matched first and the value is the rest.
_OF_KIND = (
    "name = ? OR substr(?, 1, length(name) + 1) = name || ':'"
    " AND EXISTS (SELECT 1 FROM json_each(each_values)"
    " WHERE ? IN (name || ':' || value, name || ':' || key || '=' || value))"
)


@dataclass(frozen=True, slots=True)
class Selection:
    names: Sequence[str] = ()
    """Ids, kinds or kind:value. Empty: every task."""
    batch: int | None = None
    within: Sequence[int] | None = None
    """The only batches that the caller may see."""
    statuses: Sequence[Status] = ()
    """The statuses to select. Empty means any."""

    def condition(self) -> tuple[str, list[object]]:
        """Returns SQL over the table `tasks`, and its parameters."""
        parts = ["batch NOT IN (SELECT id FROM batches WHERE NOT accepted)"]
        parameters: list[object] = []
        if self.batch is not None:
            parts.append("batch = ?")
            parameters.append(max(0, min(self.batch, _LARGEST_ID)))
        if self.within is not None:
            parts.append("batch IN (SELECT value FROM json_each(?))")
            parameters.append(as_json(list(self.within)) or "[]")
        if self.statuses:
            # The plus keeps SQLite from the index of statuses, which is not in the order of ids.
            parts.append("+status IN (SELECT value FROM json_each(?))")
            parameters.append(as_json(self.statuses))
        ids = [name for name in self.names if is_id(name)]
        kinds = [name for name in self.names if not is_id(name)]
        named = []
        if ids:
            named.append("tasks.id IN (SELECT value FROM json_each(?))")
            parameters.append(as_json([int(id) for id in ids]))
        if kinds:
            of_kinds = " OR ".join(_OF_KIND for _ in kinds)
            if self.batch is None and self.within is None:
                of_kinds = f"({of_kinds}) AND batch NOT IN ({REPLACED})"
            named.append(of_kinds)
            for kind in kinds:
                parameters += [kind, kind, kind]
        if named:
            parts.append(f"({' OR '.join(named)})")
        return " AND ".join(parts), parameters

    def with_descendants(self, store: Store) -> "Selection":
        """Returns the selection with its batch widened to all that the supervisors in it submitted."""
        if self.batch is None:
            return self
        batches = with_descendants(store, [self.batch])
        return replace(
            self, batch=None, within=[id for id in batches if self.within is None or id in self.within]
        )

    def check(self, store: Store) -> None:
        """Refuses a name that matches nothing, which is most often a slip."""
        if len(self.names) > MOST_NAMES:
            raise InputError(
                f"at most {MOST_NAMES} tasks can be named at once. Name a kind or a batch instead."
            )
        if not self.names and self.batch is None:
            return
        # Each name on its own, or else the batch alone.
        for names in [[name] for name in self.names] or [[]]:
            condition, parameters = Selection(names, self.batch, self.within).condition()
            if store.row(f"SELECT 1 FROM tasks WHERE {condition}", *parameters) is None:
                what = f'task "{names[0]}"' if names else "task"
                where = "" if self.batch is None else f" in batch {self.batch}"
                raise InputError(f"there is no {what}{where}. `slotwise trace` lists the tasks.")

    def ids(self, store: Store, also: str = "1") -> list[int]:
        self.check(store)
        condition, parameters = self.condition()
        return [
            id
            for (id,) in store.rows(
                f"SELECT id FROM tasks WHERE {condition} AND {also} ORDER BY id", *parameters
            )
        ]


def is_id(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < len(str(_LARGEST_ID))
