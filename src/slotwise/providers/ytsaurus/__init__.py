"""A pool as the jobs of one vanilla operation, sized by its `user_slots`."""

from slotwise.providers.ytsaurus.discovery import Discovery
from slotwise.providers.ytsaurus.provider import YtsaurusProvider

__all__ = ["Discovery", "YtsaurusProvider"]
