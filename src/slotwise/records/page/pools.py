"""The pools as the page lays them out: those in trouble first, and the quiet ones folded away."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from slotwise.model.overrides import Action
from slotwise.model.status import ChangeOutcome, PoolStatus, ServiceStatus
from slotwise.records.page.history import PoolHistory

_MOST_UNFOLDED = 4  # Two rows of a wide window.
_LEAST_SHARING = 3  # A warning of so many pools is shown once, above them.
_OVERRIDES = {
    Action.SCALE: "scaled",
    Action.PAUSE: "paused",
    Action.DRAIN: "drained",
    Action.PROTECT: "protected",
}


class Badge(NamedTuple):
    text: str
    style: str


@dataclass(frozen=True, slots=True)
class Card:
    pool: PoolStatus
    badges: list[Badge]
    kept: list[tuple[str, list[str]]]
    """Each reason with its workers, the commonest first."""
    warnings: list[str]

    @property
    def is_in_trouble(self) -> bool:
        return any(badge.style == "bad" for badge in self.badges)

    @property
    def needs_attention(self) -> bool:
        return bool(self.warnings) or any(badge.style != "dry" for badge in self.badges)


class Cards(NamedTuple):
    shown: list[Card]
    folded: list[Card]
    shared_warnings: dict[str, list[str]]
    """Each with its pools."""


def arrange(status: ServiceStatus, histories: Mapping[str, PoolHistory], *, live: bool) -> Cards:
    warned = defaultdict(list)
    for pool in status.pools:
        for warning in pool.warnings:
            warned[warning].append(pool.name)
    shared = {warning: pools for warning, pools in warned.items() if len(pools) >= _LEAST_SHARING}
    arranged = Cards([], [], shared)
    cards = [
        Card(pool, list(_badges(pool)), _kept(pool), [each for each in pool.warnings if each not in shared])
        for pool in status.pools
    ]
    for card in sorted(cards, key=lambda card: (not card.is_in_trouble, not card.needs_attention)):
        history = histories.get(card.pool.name)
        # A report is about the past, so it shows every pool that has had a worker.
        is_shown = (
            card.needs_attention or _is_active(card.pool) or (not live and history and history.most_workers)
        )
        (arranged.shown if is_shown or len(cards) <= _MOST_UNFOLDED else arranged.folded).append(card)
    return arranged


def _is_active(pool: PoolStatus) -> bool:
    return bool(pool.slots or pool.workers or pool.target or pool.demand or pool.applications)


def _badges(pool: PoolStatus) -> Iterator[Badge]:
    actions = {each.action for each in pool.overrides if not each.worker or each.action is Action.PROTECT}
    is_dry_run = any(each.is_dry_run for each in pool.overrides)
    conditions = (
        (pool.stale, "stale", "bad"),
        (pool.change and pool.change.outcome is ChangeOutcome.FAILED, "changes fail", "bad"),
        (pool.start_failure, "workers fail to start", "bad"),
        (pool.rival, "rival", "bad"),
        (pool.suspended_since is not None, "suspended", "bad"),
        (any(note.is_stuck for note in pool.applications), "an application cannot start", "bad"),
        *(
            (action in actions, f"would be {text}" if is_dry_run else text, "warning")
            for action, text in _OVERRIDES.items()
        ),
        (
            pool.unmet and Action.SCALE not in actions,
            "held by its schedule" if pool.schedule else "at its maximum",
            "warning",
        ),
        (pool.observing and Action.PAUSE not in actions, "observing", "dry"),
    )
    return (Badge(text, style) for holds, text, style in conditions if holds)


def _kept(pool: PoolStatus) -> list[tuple[str, list[str]]]:
    groups = defaultdict(list)
    for job, reason in pool.kept.items():
        groups[reason].append(pool.workers_by_job.get(job, job))
    return sorted(groups.items(), key=lambda group: -len(group[1]))
