"""Fetches a call's input and unpickles it. It runs in the call's process, so it imports little."""

import errno
import fcntl
import http.client
import io
import json
import mmap
import os
import pickle
import shutil
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from slotwise.model.calls import CACHE_VARIABLE, INPUT_ROUTE, OBJECTS_ROUTE, TICKET_HEADER, Packed, Ticket

_PATIENCE, _PAUSE = 60, 0.5  # Seconds for an answer, and between tries.
_CACHE_SECONDS = 60  # An object that no call has used for this long makes way for the next.


class RefusedError(Exception):
    """The call cannot run, for a reason that is not its function's."""


class Input:
    def __init__(self) -> None:
        self._address, self._authority = (
            urlsplit(os.environ["SLOTWISE_URL"]),
            os.environ.get("SLOTWISE_AUTHORITY"),
        )
        self._headers = {"Authorization": f"Bearer {os.environ['SLOTWISE_TOKEN']}"}
        self._cache = Path(os.environ.pop(CACHE_VARIABLE))
        self.pickles = io.BytesIO()
        self.ticket = Ticket(*json.loads(self._fetch(INPUT_ROUTE, self.pickles)[TICKET_HEADER]))

    def load(self, packed: Packed) -> Any:
        parts = (io.BytesIO(part) if isinstance(part, bytes) else self._open(part) for part in packed.parts)
        unpickler = _Unpickler(io.BufferedReader(_Joined(parts)), buffers=map(self._mapped, packed.buffers))
        return [unpickler.load() for _ in range(packed.count)][-1]

    def _mapped(self, digest: str) -> mmap.mmap:
        """Maps an object copy-on-write, so that calls share its pages until one writes to them."""
        with self._open(digest) as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def _open(self, digest: str) -> IO[bytes]:
        with suppress(OSError):
            return Path(self.ticket.objects, digest).open("rb")
        self._cache.mkdir(0o700, exist_ok=True)
        if self._cache.lstat().st_uid != os.geteuid():
            raise RefusedError(f"{self._cache} belongs to another user.")
        with (self._cache / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (path := self._cache / digest).exists():
                for old in self._cache.glob("[!l]*"):
                    if old.stat().st_mtime < time.time() - _CACHE_SECONDS:
                        old.unlink()
                with (draft := self._cache / "draft").open("wb") as file:
                    self._fetch(f"{OBJECTS_ROUTE}/{digest}", file)
                draft.rename(path)
            path.touch()
            return path.open("rb")

    def _fetch(self, route: str, file: IO[bytes]) -> http.client.HTTPMessage:
        """Downloads into `file`, retrying for ever. If the lease runs out, the agent ends the call."""
        address = self._address
        while True:
            connection = http.client.HTTPConnection(address.netloc, timeout=_PATIENCE)
            if address.scheme == "https":
                trust = ssl.create_default_context(cadata=self._authority)
                connection = http.client.HTTPSConnection(address.netloc, timeout=_PATIENCE, context=trust)
            try:
                connection.request("GET", address.path.rstrip("/") + route, headers=self._headers)
                answer = connection.getresponse()
                if answer.status == http.client.OK:
                    shutil.copyfileobj(answer, file)
                    file.flush()
                    if not answer.length:
                        return answer.headers
                elif answer.status < http.client.INTERNAL_SERVER_ERROR:
                    raise RefusedError(
                        f"the service refused the call: {answer.read().decode(errors='replace')}"
                    )
            except (OSError, http.client.HTTPException) as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    print(f"slotwise: no room for the arguments in {self._cache}", file=sys.stderr)
                    os._exit(os.EX_TEMPFAIL)  # As overload, which costs the call no retry.
            finally:
                connection.close()
                file.seek(0)
            time.sleep(_PAUSE)


class _Joined(io.RawIOBase):
    def __init__(self, files: Iterator[IO[bytes]]) -> None:
        self._files, self._file = files, next(files, None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._file:
            if size := self._file.readinto(buffer):  # type: ignore[attr-defined]
                return int(size)
            self._file.close()
            self._file = next(self._files, None)
        return 0


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module.partition(".")[0], name) != ("cloudpickle", "_make_function"):
            return found

        def make_function(code: object, variables: dict[str, object], *rest: object) -> object:
            """Makes a function. Those of the script share globals, whichever pickle each came in."""
            if variables.get("__name__") == "__main__":
                (main := vars(sys.modules["__main__"])).update(variables)
                variables = main
            return found(code, variables, *rest)

        return make_function
