"""The files by which a state folder tells clients who serves it. Standard library only, for a fast start."""

import json
import socket
import time
from pathlib import Path
from typing import NamedTuple

DEFAULT_STATE = ".slotwise"
DRY_RUN_STATE = ".slotwise-dry-run"

OWNER_FILE = "owner.json"
"""An `Owner`. Its modification time is the heartbeat."""
LOCK_FILE = "lock"
CLIENTS_FILE = "clients"
"""Each client that wants a service to go on holds a shared lock on it, which a crash gives up too."""
CLIENT_LOCKS = "client-locks"
"""A folder in which each client holds a lock on a file of its own."""
TOKEN_FILE = "token"
READ_TOKEN_FILE = "read-token"
AGENT_TOKEN_FILE = "agent-token"

HEARTBEAT_SECONDS = 5  # A dozen in `SILENCE_SECONDS`, so that a slow file system loses no folder.
SILENCE_SECONDS = 60
"""An owner on another host that has been silent this long is taken to be gone."""


class Owner(NamedTuple):
    host: str
    pid: int
    local_url: str = ""
    url: str = ""
    """For other hosts. Empty if it listens on loopback only."""
    authority: str = ""
    """The certificate to trust, as PEM text."""
    batch: int | None = None
    """That of `slotwise run`, if that is the service."""
    on_demand: bool = False
    """A client started it, and it ends when the last has gone."""

    @classmethod
    def read(cls, folder: Path) -> "Owner | None":
        """Returns who last announced itself there. It may have died since."""
        try:
            found = json.loads((folder / OWNER_FILE).read_bytes())
            return cls(**{key: found[key] for key in cls._fields if key in found})
        except (OSError, ValueError, TypeError):
            return None

    def is_elsewhere(self, folder: Path) -> bool:
        """Returns whether the owner is on another host, and its heartbeat is fresh."""
        try:
            silence = time.time() - (folder / OWNER_FILE).stat().st_mtime
        except OSError:
            return False
        return self.host != socket.gethostname() and silence < SILENCE_SECONDS

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"
