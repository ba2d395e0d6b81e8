"""What must hold between the tables of a configuration."""

import re
from collections.abc import Hashable

from slotwise.config.environment import as_variable
from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.parsing.keys import BadKey

# Short and plain enough for a file's name, a Kubernetes label, a Slurm job's name and a variable's name.
_POOL_NAME = re.compile(r"(?!.{41})[A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*")


def check_settings(settings: Settings) -> None:
    """Raises BadKey if the pools conflict with each other or with the controller's settings."""
    names: dict[str, str] = {}
    operations: dict[Hashable, str] = {}
    for name, pool in settings.pools.items():
        try:
            _check_name(name, names)
            _check_pool(pool, settings)
            _check_operation(name, pool, operations)
        except BadKey as problem:
            raise problem.under("pools", name) from None


def _check_name(name: str, taken: dict[str, str]) -> None:
    if not _POOL_NAME.fullmatch(name):
        raise BadKey(
            "a pool's name is up to 40 letters and digits, with one `-`, `_` or `.` between; rename it"
        )
    if (other := taken.setdefault(as_variable(name), name)) != name:
        raise BadKey(
            f'this name differs from "{other}" only in letter case or punctuation; rename one of them'
        )


def _check_pool(pool: PoolSettings, settings: Settings) -> None:
    if pool.spark and "max_workers" not in pool.model_fields_set:
        raise BadKey("a Spark pool must say how many workers it may have; add this key", "max_workers")
    if pool.discovery_path and not pool.traits.discovery:
        raise BadKey(
            'a discovery path is read from YTsaurus; set provider.kind = "ytsaurus", or use spark.master_ui',
            "spark",
            "discovery_path",
        )
    if problem := pool.provider.problem(pool.discovery_path) or pool.provider.size_problem(pool.size):
        raise BadKey(problem, "provider")
    dials_from_afar = not (pool.spark or pool.traits.is_on_this_machine)
    if dials_from_afar and pool.mode == "active" and not settings.controller.url:
        raise BadKey(
            'its workers run on other machines and need an address to dial; set controller.url to "auto", or '
            'like "https://login2:8470", and a controller.listen that they can reach'
        )


def _check_operation(name: str, pool: PoolSettings, taken: dict[Hashable, str]) -> None:
    for operation in pool.provider.operations(pool.discovery_path):
        if (other := taken.setdefault(operation, name)) != name:
            raise BadKey(
                f'pool "{other}" scales the same operation or names the same `spark.discovery_path`, '
                "and the two would undo each other; give each pool its own",
                "provider",
            )
