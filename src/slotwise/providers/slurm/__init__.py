"""Workers as Slurm batch jobs."""

from slotwise.config.slurm import SlurmSettings
from slotwise.providers.protocol import PoolContext, Provider
from slotwise.providers.single_jobs import SingleJobs
from slotwise.providers.slurm.engine import SlurmEngine


def slurm_provider(settings: SlurmSettings, context: PoolContext) -> Provider:
    return SingleJobs(SlurmEngine(settings, context), context)
