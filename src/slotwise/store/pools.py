"""Records how each pool stands, how it has stood, and what was decided about it."""

import msgspec

from slotwise.model.events import Event
from slotwise.model.plans import PoolPlan
from slotwise.model.resources import Resources
from slotwise.model.snapshots import PolicyState, SpytState
from slotwise.model.status import ChangeOutcome, PoolStatus
from slotwise.scaling.history import History
from slotwise.store.batches import as_json
from slotwise.store.database import Store

_SAVE_SECONDS = 30  # What a crash can lose of a quiet pool's state.
_SAMPLED = ("workload", "slots", "workers", "busy", "demand", "waiting", "cpus_used", "waiting_cpus")
_decode_state = msgspec.json.Decoder(History | SpytState).decode
_decode_size = msgspec.json.Decoder(tuple[str, Resources | None, float]).decode
_LAST_DECISION = "rowid = (SELECT max(rowid) FROM decisions WHERE pool = ? AND NOT is_override)"


class PoolRecord:
    def __init__(self, store: Store, name: str, now: float) -> None:
        self._store, self._name = store, name
        self._sample: dict[str, object] = {}
        self._saved = now
        self._words: tuple[object, ...] = ()
        found = store.row("SELECT status, memory FROM pools WHERE name = ?", name)
        if found is None:
            store.write("INSERT OR IGNORE INTO pools (name) VALUES (?)", name)
            store.emit(Event.POOL_ADDED, name, now)
        self.last_status = msgspec.json.decode(found[0], type=PoolStatus) if found and found[0] else None
        self.last_policy_state: PolicyState = _decode_state(found[1]) if found and found[1] else None

    def ticked(self, status: PoolStatus, policy_state: PolicyState, now: float) -> None:
        """Records a tick's status. A pool in which nothing happens is written only now and then."""
        sample = {figure: getattr(status, figure) for figure in _SAMPLED}
        if status.stale:
            # The last good reading holds, if there is one. What waits is known without the provider.
            sample = self._sample and self._sample | {"demand": status.demand}
        changed = sample != self._sample
        if changed:
            self._sample = sample
            self._store.insert("samples", time=now, pool=self._name, **sample)
        if changed or _words(status) != self._words or abs(now - self._saved) >= _SAVE_SECONDS:
            self.save(status, policy_state, now)

    def save(self, status: PoolStatus, policy_state: PolicyState, now: float) -> None:
        self._saved, self._words = now, _words(status)
        self._store.update(
            "pools", {"name": self._name}, status=as_json(status), memory=as_json(policy_state)
        )

    def save_size(self, worker_key: str, size: Resources | None, now: float) -> None:
        self._store.put(f"size:{self._name}", as_json((worker_key, size, now)))

    def saved_size(self, worker_key: str) -> tuple[Resources | None, float]:
        """Returns the workers' real size and when it was seen. It is None if the pool now asks for others."""
        key, size, seen = _decode_size(self._store.get(f"size:{self._name}", '["", null, 0]'))
        return size if key == worker_key else None, seen

    def decided(self, plan: PoolPlan, reason: str, now: float, outcome: ChangeOutcome | None = None) -> None:
        move = {"slots": plan.slots, "target": plan.target, "stop": as_json(list(plan.stop)) or "[]"}
        self._store.insert("decisions", time=now, pool=self._name, reason=reason, outcome=outcome, **move)

    def overridden(self, slots: int, reason: str, now: float, outcome: ChangeOutcome) -> None:
        move = {"slots": slots, "target": slots, "stop": "[]", "is_override": True}
        self._store.insert("decisions", time=now, pool=self._name, reason=reason, outcome=outcome, **move)


def record_outcome(store: Store, pool: str, outcome: ChangeOutcome, detail: str = "") -> None:
    """Records how the pool's last decision ended. A repeated failure replaces the one before it."""
    store.write(f"UPDATE decisions SET outcome = ?, detail = ? WHERE {_LAST_DECISION}", outcome, detail, pool)
    if outcome is ChangeOutcome.FAILED:
        repeated = (
            "FROM decisions WHERE outcome = 'failed' AND detail = ? AND rowid ="
            " (SELECT rowid FROM decisions WHERE pool = ? AND NOT is_override"
            " ORDER BY rowid DESC LIMIT 1 OFFSET 1)"
        )
        tries = f"1 + coalesce((SELECT tries {repeated}), 0)"
        store.write(f"UPDATE decisions SET tries = {tries} WHERE {_LAST_DECISION}", detail, pool, pool)
        store.write(f"DELETE {repeated}", detail, pool)


def _words(status: PoolStatus) -> tuple[object, ...]:
    return status.reason, status.change, status.warnings, status.start_failure, status.overrides


def forget_status(store: Store, pool: str) -> None:
    store.write("UPDATE pools SET status = NULL WHERE name = ?", pool)


def pool_statuses(store: Store) -> tuple[PoolStatus, ...]:
    rows = store.rows("SELECT status FROM pools WHERE status IS NOT NULL ORDER BY name")
    return tuple(msgspec.json.decode(status, type=PoolStatus) for (status,) in rows)
