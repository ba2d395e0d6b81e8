"""Tells a state folder from a copy of it.

Copies share the identity by which workers are found, so only one may act. The store remembers its home: the
host, path and `identity` file with which it last acted.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from slotwise.client.connection import NotRunningError, living_owner
from slotwise.model.errors import InputError
from slotwise.model.ownership import AGENT_TOKEN_FILE, Owner
from slotwise.store.controllers import has_anything_under_way
from slotwise.store.database import Store

_IDENTITY_FILE = "identity"
"""Only its inode matters, which survives a move and is the same on every host that mounts the folder."""


class Home(msgspec.Struct, frozen=True):
    host: str
    path: str
    inode: int | None = None

    def __str__(self) -> str:
        return f"{self.path} on {self.host}"


def original_of(folder: Path, store: Store) -> Home | None:
    """Returns the folder that this one is a copy of, or None if it is that folder."""
    home, here = msgspec.json.decode(store.get("home", "null"), type=Home | None), _home_at(folder)
    if home is None or (home.host, home.path) == (here.host, here.path):
        return None
    # Format 7 did not store the inode.
    return None if (home.inode or _inode(Path(home.path))) in (None, here.inode) else home


def make_home(folder: Path, store: Store) -> None:
    """Note that this folder acts from now on. It is stored with the next commit."""
    store.put("home", msgspec.json.encode(_home_at(folder)).decode())


def refuse_if_served(original: Home) -> None:
    """Raises InputError if a service is seen to run for the original."""
    # A copy on another host may have the original's path, where this process would find only itself.
    if (found := Owner.read(Path(original.path))) and found[:2] == (socket.gethostname(), os.getpid()):
        return
    with suppress(NotRunningError):
        owner = living_owner(Path(original.path))
        raise InputError(f"cannot take over from {original}, which {owner} is serving. Stop that first.")


def separate(folder: Path, store: Store) -> bool:
    """Make a copy a folder of its own, if it holds no work and no worker. Returns whether it did."""
    if has_anything_under_way(store):
        return False
    (folder / AGENT_TOKEN_FILE).unlink(missing_ok=True)
    with store.all_or_nothing():
        store.forget("owner", "home", "port")
    return True


def _home_at(folder: Path) -> Home:
    (folder / _IDENTITY_FILE).touch(0o600)
    return Home(socket.gethostname(), str(folder.resolve()), _inode(folder))


def _inode(folder: Path) -> int | None:
    with suppress(OSError):
        return (folder / _IDENTITY_FILE).stat().st_ino
    return None
