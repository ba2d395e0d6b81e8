"""What the settings of every provider can be asked."""

from collections.abc import Hashable

from slotwise.model.resources import Resources
from slotwise.parsing.fields import Table


class ProviderSettings(Table):
    kind: str

    @property
    def takes_signal(self) -> bool:
        """Says whether the provider can send SIGUSR1 to a worker."""
        return False

    def problem(self, discovery_path: str | None) -> str | None:
        """Returns why these settings cannot work with the pool's `spark.discovery_path`, and the fix."""
        return None

    def size_problem(self, size: Resources) -> str | None:
        """Returns why these settings cannot work with workers of this size, and the fix."""
        return None

    def operations(self, discovery_path: str | None) -> list[Hashable]:
        """Returns keys for the operations that this pool scales, which no other pool may."""
        return []

    def for_recovery(self) -> dict[str, object] | None:
        """Returns what is stored to undo a half-made change once the pool has left the configuration.

        None if the provider leaves nothing to undo. Settings may hold what should not be stored.
        """
        return None
