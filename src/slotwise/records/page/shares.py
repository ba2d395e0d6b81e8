"""The Spark pools' cost, split by who held their workers."""

from collections.abc import Sequence
from typing import NamedTuple

from slotwise.records.page.usage import Bill
from slotwise.store.database import Store

_MOST_LISTED = 100  # The page stays small.


class Share(NamedTuple):
    name: str
    seconds: float
    cost: float


class Split(NamedTuple):
    listed: list[Share]
    """The shares that cost the most."""
    others: Share | None


class Shares(NamedTuple):
    """The cost, split in two ways. Either split and `unheld` add up to `total`."""

    by_application: Split
    by_user: Split
    unheld: Share
    total: Share


def read_shares(store: Store, bills: Sequence[Bill]) -> Shares | None:
    """Returns the cost by application and by user, or None if no application was recorded."""
    if store.row("SELECT 1 FROM applications LIMIT 1") is None:
        return None
    pools = {pool for (pool,) in store.rows("SELECT DISTINCT pool FROM samples WHERE workload = 'spark'")}
    ours = [bill for bill in bills if bill.pool in pools]
    total, by_user = _sum("Spark pools", ours), _held(store, "user")
    held = _sum("", by_user)
    unheld = Share("Held by none", max(0, total.seconds - held.seconds), max(0, total.cost - held.cost))
    return Shares(_split(_held(store, "name")), _split(by_user), unheld, total)


def _held(store: Store, column: str) -> list[Share]:
    rows = store.rows(
        f"SELECT {column}, total(seconds) AS held, total(seconds * price) / 3600 AS cost FROM applications"
        " LEFT JOIN (SELECT application, price, share * (until - since) AS seconds FROM executors)"
        f" ON application = key GROUP BY {column} ORDER BY cost DESC, held DESC, {column}"
    )
    return [Share(*row) for row in rows]


def _split(shares: list[Share]) -> Split:
    rest = shares[_MOST_LISTED:]
    return Split(shares[:_MOST_LISTED], _sum(f"{len(rest):,} more", rest) if rest else None)


def _sum(name: str, parts: Sequence[Share | Bill]) -> Share:
    return Share(name, sum(part.seconds for part in parts), sum(part.cost for part in parts))
