"""Takes a state folder for one controller, and keeps its secrets."""

import fcntl
import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import psutil

from slotwise.model.errors import InputError
from slotwise.model.ownership import LOCK_FILE, OWNER_FILE, Owner

_NETWORK_FILE_SYSTEMS = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "panfs",
    "wekafs",
    "fuse",
    "9p",
)
_DRAFT_SUFFIX = ".slotwise-draft"
_OWN_FILES = (
    "state.db",
    "state.db-wal",
    "state.db-shm",
    "state.db-journal",
    ".state.db.draft*",
    "token",
    "read-token",
    "agent-token",
    "authority.pem",
    "authority-key.pem",
    "server-key.pem",
    "identity",
    "owner.json",
    "lock",
    "client-locks/",
    f"objects/{'[0-9a-f]' * 4}*",
    "clients",
    "run.log",
    "service.log",
    f".*{_DRAFT_SUFFIX}",
    "pools/*/*.log",
    "pools/*/*.job",
    "pools/*/*.new",
)
"""All that slotwise writes in a state folder. A user's files may stand beside them, now or later."""


class FolderInUseError(InputError):
    def __init__(self, path: Path, owner: Owner | None) -> None:
        self.owner = str(owner or "which is just starting")
        super().__init__(
            f"{path} is in use by another controller, {self.owner}. "
            "Give it work with `slotwise submit`, stop it, or name another folder with --state."
        )


class StateFolder:
    """Held from construction until `release`.

    The kernel's lock settles it on one host. Between hosts it may not, so there the owner's heartbeat does.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._owner = Owner(socket.gethostname(), os.getpid())
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            _hide_from_git(self.path)
            self._lock = os.open(self.path / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
            self._take()
        except OSError as error:
            raise _unusable(path, error) from error

    @property
    def is_on_network(self) -> bool:
        here = self.path.resolve()
        mounts = [
            mount for mount in psutil.disk_partitions(all=True) if here.is_relative_to(mount.mountpoint)
        ]
        nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        return nearest is not None and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS)

    def token(self, name: str) -> str:
        """Returns a token that is drawn once for the folder so that agents and clients outlive a restart."""
        path = self.path / name
        if not (path.exists() and path.read_text().strip()):
            write_private(path, secrets.token_urlsafe(32) + "\n")
        return path.read_text().strip()

    def announce(self, owner: Owner) -> None:
        self._owner = owner
        write_private(self.path / OWNER_FILE, json.dumps(owner._asdict()))

    def beat(self) -> Owner | None:
        """Show that the owner lives. Returns the other one, if another host has taken the folder."""
        found = Owner.read(self.path)
        if found and found[:2] != self._owner[:2]:
            return found
        if found:
            os.utime(self.path / OWNER_FILE)
        else:
            self.announce(self._owner)
        return None

    def release(self) -> None:
        if (found := Owner.read(self.path)) and found[:2] == self._owner[:2]:
            (self.path / OWNER_FILE).unlink()
        os.close(self._lock)

    def _take(self) -> None:
        try:
            taken = not self._try_lock()
        except OSError:
            # This file system has no locks, so the owner's file alone decides.
            taken = bool(
                (owner := Owner.read(self.path))
                and owner.host == self._owner.host
                and psutil.pid_exists(owner.pid)
            )
        owner = Owner.read(self.path)
        if taken or (owner and owner.is_elsewhere(self.path)):
            os.close(self._lock)
            raise FolderInUseError(self.path, owner)
        self.announce(self._owner)

    def _try_lock(self) -> bool:
        # A client that asks whether the owner lives holds the lock for an instant.
        for _ in range(10):
            with suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.02)
        return False


def _hide_from_git(folder: Path) -> None:
    """Adds to the folder's `.gitignore` those of slotwise's own files that it does not name yet."""
    path, names = folder / ".gitignore", list(_OWN_FILES)
    text = path.read_text(errors="replace") if path.exists() else ""
    tops = [name.partition("/")[0] for name in names]
    # Beside a user's files, the `.gitignore` is theirs to commit.
    if all(any(fnmatch(entry.name, top) for top in tops) for entry in folder.iterdir()):
        names.append(path.name)
    if missing := [f"/{name}\n" for name in names if f"/{name}" not in text.splitlines()]:
        with path.open("a") as file:
            file.write("\n" if text else "")
            file.writelines(["# The state of slotwise, which holds tokens and keys.\n", *missing])


def write_private(path: Path, text: str | bytes) -> None:
    """Write a file of a state folder whole or not at all, for its user's eyes only."""
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}{_DRAFT_SUFFIX}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(text.encode() if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise _unusable(path.parent, error) from error


def _unusable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot use {path} as the state folder: {error.strerror}. See --state.")
