"""The pool that there is with no configuration, and what this machine can bear."""

from pathlib import Path

from slotwise.agent.machine import usable_size
from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.model.resources import CPU, Resources
from slotwise.model.tasks import Submission

_DEFAULT = "local"


def with_default_pool(settings: Settings, file: Path | None) -> Settings:
    """Adds, if no pool is named, one local worker with the CPUs and memory that this process may use."""
    if settings.pools and (file or list(settings.pools) != [_DEFAULT]):
        return settings
    return _with_one_worker(settings, usable_size())


def for_tasks_only(settings: Settings, file: Path | None) -> Settings:
    if settings.pools and not settings.task_pools:
        raise InputError(f"{file}: every pool has a [spark] table, so none runs tasks. Add one without.")
    return settings.model_copy(update={"pools": settings.task_pools})


def with_exactly(settings: Settings, at_once: int, submission: Submission) -> Settings:
    """Adds, if no pool is named, a worker that runs `at_once` tasks whatever they ask for."""
    if settings.pools:
        return settings
    size = usable_size()
    requests = {task.request for task in submission.tasks}
    millicpus = max(CPU, *(int(request.cpus.max or request.cpus.rungs[-1]) for request in requests))
    if any(request.supervisor for request in requests):
        # The limit counts them, so what they wait for needs only room, and its size is not known yet.
        at_once, millicpus = 2 * at_once + 2, max(millicpus, size.millicpus)
    memory = size.memory or 0
    asked = [int(request.memory.rungs[0]) for request in requests if request.memory]
    memory = max([memory, *(at_once * need for need in asked if need <= memory)])
    return _with_one_worker(settings, size._replace(millicpus=at_once * millicpus, memory=memory or None))


def oversize_warning(settings: Settings) -> str:
    local = [
        pool for pool in settings.pools.values() if pool.traits.is_on_this_machine and pool.mode == "active"
    ]
    have = Resources(*usable_size()[:2])
    want = Resources(
        sum(pool.size.millicpus * pool.max_workers for pool in local),
        sum((pool.memory or 0) * pool.max_workers for pool in local) or None,
    )
    if have.holds(want):
        return ""
    return f"at their largest the local pools promise {want}, and this machine has {have}; work will share it"


def _with_one_worker(settings: Settings, size: Resources) -> Settings:
    pool = PoolSettings.model_validate(
        {"cpus": size.cpus, "memory": size.memory and f"{size.memory}B", "gpus": {"count": size.gpus}}
    )
    if given := settings.pools.get(_DEFAULT):
        # The environment has set some of its keys.
        pool = pool.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})
    return settings.model_copy(update={"pools": {_DEFAULT: pool}})
