"""Settings of the ytsaurus provider."""

from typing import Literal

from slotwise.config.fields import Table


class YtsaurusSettings(Table):
    kind: Literal["ytsaurus"]
