"""Keeps the state folder bounded. Each sweep is a generator that holds the lock only within a small step."""

from collections.abc import Generator, Iterator
from typing import Any

from slotwise.config.settings import RecordsSettings
from slotwise.model.tasks import unfinished
from slotwise.scheduling.sizing import MOST_KINDS
from slotwise.store.batches import PART, as_json, delete_batch, tally, with_descendants
from slotwise.store.database import Store

MOST_ROWS = 1_000_000
"""The most workers, samples and decisions kept. Past it the oldest go, however young they are."""
GRACE = 5
"""Seconds that a finished batch stays even past `max_tasks`, so that whoever waits sees it end."""

_OUTPUT_PIECES = 200  # A step, so that the lock is soon free again.
_IN = "IN (SELECT value FROM json_each(?))"


class Retention:
    def __init__(self, store: Store, own_run: int | None = None) -> None:
        """`own_run` is the batch of the `run` that this service is. All of it stays."""
        self._store, self._own_run = store, own_run
        self._deleting: int | None = None

    def trim_output(self, most: int) -> Iterator[None]:
        """Deletes tasks' oldest output until at most `most` bytes are left."""
        while (excess := self._rows("SELECT value FROM meta WHERE key = 'output_bytes'")[0][0] - most) > 0:
            last = None
            for number, size in self._rows(f"SELECT number, length(data) FROM output LIMIT {_OUTPUT_PIECES}"):
                if excess > 0:
                    last, excess = number, excess - size
            if last is None:
                return
            self._write("DELETE FROM output WHERE number <= ?", last)
            yield

    def sweep(self, settings: RecordsSettings, now: float) -> Iterator[None]:
        cutoff = now - settings.keep
        yield from self._batches(settings, now)
        yield from self._workers(self._horizon("workers", "requested", cutoff))
        yield from self._samples(self._horizon("samples", "time", cutoff))
        # Each change of a pool has its decision, so the two are kept equally long.
        horizon = self._horizon("decisions", "time", cutoff)
        yield from self._pool_events(horizon)
        yield from self._delete_all(
            "decisions", f"SELECT rowid FROM ({_first('decisions')}) WHERE time < ?", horizon
        )
        # No part of an application ends after it, so none is left without it.
        for table in ("executors", "job_stretches", "applications"):
            yield from self._delete_all(
                table, f"SELECT rowid FROM {table} WHERE until < ? LIMIT {PART}", cutoff
            )
        yield from self._controllers(cutoff)
        yield from self._learned()
        if settings.push is None:
            yield from self._outbox()

    def _batches(self, settings: RecordsSettings, now: float) -> Iterator[None]:
        yield from self._delete_batch()
        counts = tally(self._store)
        excess = sum(counts.values()) - unfinished(counts) - settings.max_tasks
        own = set(with_descendants(self._store, [self._own_run]) if self._own_run else ())
        cutoff, after = now - settings.keep, 0
        while batches := self._rows(
            "SELECT batches.id, batches.submitted, parent IS NOT NULL AND finished IS NULL"
            " FROM batches LEFT JOIN tasks ON tasks.id = parent"
            " WHERE batches.id > ? AND accepted ORDER BY batches.id LIMIT 100",
            after,
        ):
            if excess <= 0 and all(submitted >= cutoff for _, submitted, _ in batches):
                return
            for batch, submitted, supervised in batches:
                # A supervisor that is retried would run again what has gone, so its batches never go early.
                before = max(cutoff, now - GRACE) if excess > 0 and not supervised else cutoff
                if submitted < before and batch not in own:
                    excess -= yield from self._retire(batch, before, pushes=settings.push is not None)
            after = batches[-1][0]
            yield

    def _retire(self, batch: int, before: float, *, pushes: bool) -> Generator[None, None, int]:
        """Deletes a batch if nothing needs it. Returns how many tasks went."""
        counts = tally(self._store, [batch])
        if unfinished(counts):
            return 0
        # From the last task, the likeliest to have ended lately. A batch outstays its descendants.
        below = 2**62
        while below is not None:
            [(below, needed)] = self._rows(
                "SELECT min(id), max(finished >= ? OR ? AND id IN (SELECT task FROM outbox)"
                " OR EXISTS (SELECT 1 FROM batches WHERE parent = part.id))"
                " FROM (SELECT id, finished FROM tasks WHERE batch = ? AND id < ?"
                f" ORDER BY id DESC LIMIT {PART}) AS part",
                before,
                pushes,
                batch,
                below,
            )
            yield
            if needed:
                return 0
        # From here it does not exist for any reader, and a restart would finish the deletion.
        with self._store.all_or_nothing():
            # Unless `retry` has taken some of it up meanwhile.
            if tally(self._store, [batch]) != counts:
                return 0
            self._store.write("UPDATE batches SET accepted = 0 WHERE id = ?", batch)
        self._deleting = batch
        yield from self._delete_batch()
        return sum(counts.values())

    def _delete_batch(self) -> Iterator[None]:
        """Deletes the batch in hand, or what is left of it after a full disk has ended a sweep."""
        if self._deleting is not None:
            yield from delete_batch(self._store, self._deleting)
        self._deleting = None

    def _workers(self, cutoff: float) -> Iterator[None]:
        after = 0
        while rows := self._rows(
            f"SELECT rowid, id, requested, stopped FROM workers WHERE rowid > ? LIMIT {PART}", after
        ):
            if old := [id for _, id, _, stopped in rows if stopped is not None and stopped < cutoff]:
                with self._store.all_or_nothing():
                    self._store.write(
                        f"DELETE FROM events WHERE entity = 'worker' AND id {_IN}", as_json(old)
                    )
                    self._store.write(f"DELETE FROM workers WHERE id {_IN}", as_json(old))
            yield
            after, _, requested, _ = rows[-1]
            if requested >= cutoff:
                return

    def _samples(self, cutoff: float) -> Iterator[None]:
        """Deletes old samples, but for each pool's last, which holds until the next."""
        yield from self._delete_all(
            "samples",
            f"WITH old AS (SELECT * FROM ({_first('samples')}) WHERE time < ?)"
            " SELECT rowid FROM old WHERE rowid NOT IN (SELECT max(rowid) FROM old GROUP BY pool)",
            cutoff,
        )

    def _pool_events(self, cutoff: float) -> Iterator[None]:
        """Deletes pools' old events in whole changes, so that what is left is a legal sequence."""
        for (pool,) in self._rows("SELECT name FROM pools"):
            yield from self._delete_all(
                "events",
                "WITH part AS (SELECT number, time, event FROM events WHERE entity = 'pool' AND id = ?"
                f" AND event != 'added' ORDER BY number LIMIT {PART}) SELECT number FROM part"
                " WHERE number <= (SELECT max(number) FROM part WHERE time < ? AND event != 'resizing')",
                pool,
                cutoff,
            )

    def _controllers(self, cutoff: float) -> Iterator[None]:
        yield from self._delete_all(
            "events",
            "SELECT number FROM events WHERE entity = 'controller' AND id IN (SELECT id FROM events"
            f" WHERE entity = 'controller' AND event IN ('stopped', 'crashed') AND time < ? LIMIT {PART})",
            cutoff,
        )
        yield from self._delete_all(
            "events",
            "SELECT number FROM events WHERE entity = 'controller' AND event = 'reloaded' AND time < ?"
            f" AND id = (SELECT value || '' FROM meta WHERE key = 'controller') LIMIT {PART}",
            cutoff,
        )

    def _learned(self) -> Iterator[None]:
        """Deletes what was learned of all but the latest kinds, which are all that the scheduler keeps."""
        for topic, count in self._rows("SELECT topic, count(*) FROM learned GROUP BY topic"):
            for excess in range(count - MOST_KINDS, 0, -PART):
                self._write(
                    "DELETE FROM learned WHERE topic = ?1 AND kind IN"
                    " (SELECT kind FROM learned WHERE topic = ?1 ORDER BY updated LIMIT ?2)",
                    topic,
                    min(excess, PART),
                )
                yield

    def _outbox(self) -> Iterator[None]:
        """Deletes the outbox's rows whose tasks are gone. The rest stay, in case pushing is switched on."""
        after = 0
        while rows := self._rows(
            f"SELECT task, task IN (SELECT id FROM tasks) FROM outbox WHERE task > ? LIMIT {PART}", after
        ):
            if gone := [task for task, exists in rows if not exists]:
                self._write(f"DELETE FROM outbox WHERE task {_IN}", as_json(gone))
            after = rows[-1][0]
            yield

    def _horizon(self, table: str, column: str, cutoff: float) -> float:
        """Returns the cutoff, or a later one that leaves the table about `MOST_ROWS` rows."""
        found = self._rows(
            f"SELECT {column} FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?"
            " ORDER BY rowid DESC LIMIT 1",
            MOST_ROWS,
        )
        return max([cutoff, *(time for (time,) in found)])

    def _delete_all(self, table: str, some_rowids: str, *parameters: object) -> Iterator[None]:
        while rows := self._rows(some_rowids, *parameters):
            self._write(f"DELETE FROM {table} WHERE rowid {_IN}", as_json([rowid for (rowid,) in rows]))
            yield

    def _rows(self, sql: str, *parameters: object) -> list[Any]:
        return list(self._store.rows(sql, *parameters))

    def _write(self, sql: str, *parameters: object) -> None:
        with self._store.all_or_nothing():
            self._store.write(sql, *parameters)


def _first(table: str) -> str:
    """Returns a query for a table's oldest rows. It has no index of time, but is in that order."""
    return f"SELECT rowid, time, pool FROM {table} ORDER BY rowid LIMIT {PART}"
