"""The providers. No other file tells one from another by its name."""

from dataclasses import dataclass
from pkgutil import resolve_name

from slotwise.model.clock import Clock
from slotwise.providers.command.settings import CommandSettings
from slotwise.providers.kubernetes.settings import KubernetesSettings
from slotwise.providers.local.settings import LocalSettings
from slotwise.providers.protocol import Discovery, PoolContext, Provider
from slotwise.providers.settings import ProviderSettings
from slotwise.providers.slurm.settings import SlurmSettings
from slotwise.providers.ytsaurus.settings import YtsaurusSettings


@dataclass(frozen=True, slots=True)
class ProviderKind:
    settings: type[ProviderSettings]
    builder: str
    """A function of the settings and a `PoolContext`. Named, so that it is imported only if it is used."""
    boot_time: float = 60
    """A first guess, in seconds: a shared cluster takes about a minute to queue and start a job."""
    is_on_this_machine: bool = False
    has_our_python: bool = False
    """The provider's jobs can run this process's interpreter."""
    discovery: str | None = None
    """What reads a `spark.discovery_path`, named in the same way."""


PROVIDERS = {
    "local": ProviderKind(
        LocalSettings,
        "local.engine:local_provider",
        boot_time=2,
        is_on_this_machine=True,
        has_our_python=True,
    ),
    "ytsaurus": ProviderKind(
        YtsaurusSettings, "ytsaurus.provider:ytsaurus_provider", discovery="ytsaurus.discovery:Discovery"
    ),
    "slurm": ProviderKind(SlurmSettings, "slurm.engine:slurm_provider", has_our_python=True),
    "kubernetes": ProviderKind(KubernetesSettings, "kubernetes.provider:kubernetes_provider"),
    "command": ProviderKind(CommandSettings, "command.engine:command_provider"),
}
"""The first is the default."""


def build_provider(settings: ProviderSettings, context: PoolContext) -> Provider:
    provider: Provider = resolve_name(f"{__package__}.{PROVIDERS[settings.kind].builder}")(settings, context)
    return provider


def open_discovery(settings: ProviderSettings, path: str, clock: Clock) -> Discovery:
    reader = resolve_name(f"{__package__}.{PROVIDERS[settings.kind].discovery}")
    discovery: Discovery = reader(settings, path, clock)
    return discovery
