"""Workers as processes of this machine."""

from slotwise.providers.local.engine import LocalEngine
from slotwise.providers.protocol import PoolContext, Provider
from slotwise.providers.single_jobs import SingleJobs


def local_provider(context: PoolContext) -> Provider:
    return SingleJobs(LocalEngine(context), context)
