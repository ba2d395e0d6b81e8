"""Each attempt's own temporary folder."""

import os
import secrets
import shutil
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_PRIVATE_FOLDER = stat.S_IFDIR | stat.S_IRWXU


class Scratch:
    """One agent's folders. Their names begin alike, so that its keeper can find them."""

    def __init__(self, owner: int) -> None:
        try:
            parent = tempfile.gettempdir()
        except FileNotFoundError:  # None has room just now.
            parent = os.environ.get("TMPDIR") or "/tmp"
        self.stem = Path(parent, f"sw{owner:08x}").absolute()
        """The start of each folder's path. It is short, since a socket's path may have about 100 bytes."""
        self.cache = Path(f"{self.stem}{secrets.token_hex(8)}")
        """The folder for objects that calls share. The first call that needs it makes it."""
        self._remover = ThreadPoolExecutor(1)
        self._spares: list[str] = []
        """Folders that attempts left as they got them. Renaming one costs a fifth of making another."""

    def make(self) -> str:
        if self._spares:
            return self._spares.pop()
        return tempfile.mkdtemp(prefix=self.stem.name, dir=self.stem.parent)

    def recycle(self, folder: str) -> None:
        """Takes an ended attempt's folder from its path. Call `drop_spares` soon after."""
        with suppress(OSError):
            if os.lstat(folder).st_mode == _PRIVATE_FOLDER and not os.listdir(folder):  # noqa: PTH208
                os.rename(folder, spare := f"{self.stem}{secrets.token_hex(5)}")  # noqa: PTH104 (a Path would double the cost)
                self._spares.append(spare)
                return
        self.discard(folder)

    def drop_spares(self) -> None:
        while self._spares:
            self.discard(self._spares.pop())

    def discard(self, folder: str) -> None:
        """Removes an empty folder at once, and any other on a thread."""
        try:
            Path(folder).rmdir()
        except OSError:
            with suppress(RuntimeError):  # No thread is allowed for now. The next one finds it in the queue.
                self._remover.submit(_remove, Path(folder))

    def close(self) -> None:
        self._remover.shutdown()
        remove_all(self.stem)


def remove_all(stem: Path) -> None:
    for folder in stem.parent.glob(f"{stem.name}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid():  # Another user can give a folder such a name.
                _remove(folder)


def _remove(folder: Path) -> None:
    """Removes as much as it can, and follows no link."""
    with suppress(OSError, RecursionError):
        if not stat.S_ISDIR(folder.lstat().st_mode):
            folder.unlink()
            return
        _unlock(folder)
        for parent, names, _ in os.walk(folder):
            for name in names:
                _unlock(Path(parent, name))
        shutil.rmtree(folder, ignore_errors=True)


def _unlock(folder: Path) -> None:
    with suppress(OSError):
        if stat.S_ISDIR(folder.lstat().st_mode):
            folder.chmod(stat.S_IRWXU)
