"""The settings that a search may change, and the values that it tries."""

from collections import ChainMap
from collections.abc import Mapping
from typing import TYPE_CHECKING

from slotwise.config.pools import DemandSettings, PoolSettings
from slotwise.config.settings import Settings
from slotwise.model.units import HOUR, MINUTE, exact_duration
from slotwise.replay.tuning.goal import Goal

if TYPE_CHECKING:
    from optuna import Trial

Value = str | int | float
Changes = Mapping[str, Mapping[str, Value]]
"""The keys of each pool's `scaling` that differ, with their values as a file has them."""

# Round values, far enough apart to differ in effect: a replay is too dear to spend on 61s against 62s.
_TIMEOUTS = (0, 15, 30, MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 20 * MINUTE, HOUR, 4 * HOUR)
_WORKERS = (0, 1, 2, 4, 8, 16, 32, 64)
_PRICES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)


def first_guesses(settings: Settings) -> list[dict[str, Value]]:
    """Returns trials' parameters that span the usual answers, for a short search to start from."""
    pools = [
        [{f"{name}.{key}": value for key, value in guess.items()} for guess in _guesses(pool)]
        for name, pool in settings.pools.items()
    ]
    return [dict(ChainMap(*together)) for together in zip(*pools, strict=True)]


def suggest(trial: "Trial", settings: Settings, goal: Goal) -> Changes:
    changes = {}
    for name, pool in settings.pools.items():
        if pool.peak_workers:
            values = _values(trial, name, pool, goal)
            changed = {key: value for key, value in values.items() if value != getattr(pool.scaling, key)}
            if "idle_timeout" in changed and not isinstance(seconds := changed["idle_timeout"], str):
                changed["idle_timeout"] = exact_duration(seconds)
            if changed:
                changes[name] = changed
    return changes


def with_changes(settings: Settings, changes: Changes) -> Settings:
    pools = dict(settings.pools)
    for name, values in changes.items():
        old = pools[name].scaling
        new = type(old).model_validate({**old.model_dump(exclude=set(values)), **values})
        pools[name] = pools[name].model_copy(update={"scaling": new})
    return settings.model_copy(update={"pools": pools})


def _guesses(pool: PoolSettings) -> list[dict[str, Value]]:
    """Returns a pool's first guesses. A number here is an index into its setting's values."""
    top = len(_counts(pool)) - 1
    if not isinstance(pool.scaling, DemandSettings):
        keys = "min_free_workers", "max_free_workers", "slots_increment_step", "slots_decrement_step"
        places = (0, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (0, 1, 1, 0), (2, 2, 0, 0)
        return [{key: min(place, top) for key, place in zip(keys, each, strict=True)} for each in places]
    usual = (None, 0), (0, 0), (5 * MINUTE, 0), (None, 1), (HOUR, 2)
    return [
        {
            "idle": "auto" if timeout is None else "fixed",
            "idle_timeout": _TIMEOUTS.index(timeout or 0),
            "spare_workers": min(spare, top),
            "wait_price": _PRICES.index(1),
        }
        for timeout, spare in usual
    ]


def _values(trial: "Trial", name: str, pool: PoolSettings, goal: Goal) -> dict[str, Value]:
    def step(key: str, ladder: tuple[float, ...]) -> float:
        return ladder[trial.suggest_int(f"{name}.{key}", 0, len(ladder) - 1)]

    counts = _counts(pool)
    if not isinstance(pool.scaling, DemandSettings):
        least = step("min_free_workers", counts)
        return {
            "min_free_workers": least,
            "max_free_workers": max(least, step("max_free_workers", counts)),
            "slots_increment_step": step("slots_increment_step", counts),
            "slots_decrement_step": step("slots_decrement_step", counts),
        }
    learns = trial.suggest_categorical(f"{name}.idle", ("auto", "fixed")) == "auto"
    values: dict[str, Value] = {
        "idle_timeout": "auto" if learns else step("idle_timeout", _TIMEOUTS),
        "spare_workers": step("spare_workers", counts),
    }
    # For least loss, `wait_price` is the yardstick, and stays as the user set it.
    if goal.max_wait is not None and learns:
        values["wait_price"] = step("wait_price", _PRICES)
    return values


def _counts(pool: PoolSettings) -> tuple[int, ...]:
    # With no free worker wanted, SPYT's rule never grows.
    least = 0 if isinstance(pool.scaling, DemandSettings) else 1
    return tuple(count for count in _WORKERS if least <= count <= max(least, pool.peak_workers))
