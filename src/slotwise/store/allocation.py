"""What a task that has not run yet would be given, with or without a running controller."""

from collections.abc import Callable
from functools import cache

import msgspec

from slotwise.config.settings import SchedulerSettings
from slotwise.model.resources import Resources
from slotwise.model.tasks import Progress, Request
from slotwise.scheduling.capacity import PoolLimit, Pools
from slotwise.scheduling.escalation import Escalation
from slotwise.scheduling.sizing import Sizer
from slotwise.store.database import Store
from slotwise.store.ledger import Ledger

Allocate = Callable[[Request, Progress, int | None], Resources]

_KEY = "allocation_basis"


class _Basis(msgspec.Struct):
    memory: str = "declared"
    pools: dict[str, PoolLimit] = {}


def save_basis(store: Store, settings: SchedulerSettings, pools: Pools) -> None:
    """Keeps what allocations depend on, for a reader with no controller."""
    basis = msgspec.json.encode(_Basis(settings.memory, dict(pools))).decode()
    if basis != store.get(_KEY):
        store.put(_KEY, basis)


def stored_allocation(store: Store) -> Allocate:
    """Returns a function that allocates as the last controller would. It reads the store on first use."""

    @cache
    def escalation() -> Escalation:
        basis = msgspec.json.decode(store.get(_KEY, "{}"), type=_Basis)
        settings = SchedulerSettings.model_validate({"memory": basis.memory})
        return Escalation(settings, basis.pools, Sizer(Ledger(store).learned("memory")))

    return lambda request, progress, input_size: escalation().allocation(request, progress, input_size)
