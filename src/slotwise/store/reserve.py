"""Room on the state folder's disk that is kept for the results of accepted work, and for cancelling it."""

import shutil
import time

import structlog

from slotwise.model.errors import FullDiskError
from slotwise.model.units import MB, format_size
from slotwise.store.database import Store

log = structlog.get_logger()

_RESERVE = 16 * MB  # Tens of thousands of results.
_LOG_RESERVE = 4 * MB  # The log is moved into the database at about this size.
_COPIES = 2  # What is written is in the log first, and then in the database too.
_WARNING_SECONDS = 60  # After the last output that was dropped.


class DiskReserve:
    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.path and store.path.parent
        self._uncommitted = 0
        self._dropped_at: float | None = None

    def check_room_for(self, size: int, *, is_file: bool = False) -> None:
        """Raises if a submission does not fit. Free pages are room too, but not for the log or for files."""
        if not self._folder or shutil.disk_usage(self._folder).free >= _RESERVE + _COPIES * size:
            return
        self._store.empty_log()
        free = shutil.disk_usage(self._folder).free
        (reusable,) = self._store.row(
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        )
        if free < _LOG_RESERVE + size or free + reusable < _RESERVE + (1 if is_file else _COPIES) * size:
            raise FullDiskError(
                f"the disk of {self._folder} is full ({format_size(free)} free); no task was accepted"
            )

    def admits_output(self, size: int) -> bool:
        """Says whether output of this size may be stored. If so, it is counted until `committed`."""
        try:
            self.check_room_for(self._uncommitted + size)
        except (FullDiskError, OSError):
            if not self.warnings():
                log.warning("dropping tasks' output", problem=f"the disk of {self._folder} is nearly full")
            self._dropped_at = time.monotonic()
            return False
        self._uncommitted += size
        return True

    def committed(self) -> None:
        self._uncommitted = 0

    def warnings(self) -> list[str]:
        if self._dropped_at is None or time.monotonic() >= self._dropped_at + _WARNING_SECONDS:
            return []
        return [f"The disk of {self._folder} is nearly full, so tasks' output is being dropped."]
