"""Settings of the kubernetes provider."""

from typing import Literal

from slotwise.config.fields import Table


class KubernetesSettings(Table):
    kind: Literal["kubernetes"]
