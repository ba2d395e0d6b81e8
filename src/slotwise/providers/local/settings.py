"""Settings of the local provider."""

from typing import Literal

from slotwise.providers.settings import ProviderSettings


class LocalSettings(ProviderSettings):
    kind: Literal["local"] = "local"

    @property
    def takes_signal(self) -> bool:
        return True
