"""`serve --standby`: waiting for a state folder's owner to go."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from slotwise.config.load import load_settings
from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.service.service import Service
from slotwise.store.folder import FolderInUseError

_RETRY_SECONDS = 0.5  # How long a folder can stand with no owner.


def stand_by(
    build: Callable[[Path, Settings], Service],
    folder: Path,
    settings: Settings,
    file: Path | None,
    stop: threading.Event,
) -> Service | None:
    """Returns the service once the folder is free, or None if `stop` is set first."""
    owner = None
    while not stop.is_set():
        try:
            return build(folder, settings)
        except FolderInUseError as error:
            if error.owner != owner:
                owner = error.owner
                structlog.get_logger().info("standing by", folder=str(folder), owner=owner)
        stop.wait(_RETRY_SECONDS)
        # Like the owner, it follows the file, and keeps the last settings that were good.
        with suppress(InputError, OSError):
            if file and file.is_file() and file.read_bytes().strip():
                settings = load_settings(file)
    return None
