"""A connection that starts the state folder's service if none runs, and keeps it going until it is closed."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from slotwise.client.connection import Connection, NotRunningError, living_owner, locate, names_a_url, new_key
from slotwise.model.errors import DeniedError, FullDiskError, InputError, UnreachableError
from slotwise.model.ownership import CLIENT_LOCKS, CLIENTS_FILE, DEFAULT_STATE, Owner

LOG_FILE = "service.log"
_LOOK_SECONDS = 0.02  # A start takes about a second.
_LEAVING_SECONDS = 15  # Enough to release workers. A service that takes longer goes on with that by itself.

StrPath = str | os.PathLike[str]


def connect_or_start(config: StrPath | None, state: StrPath | None, url: str | None) -> Connection:
    folder = None if state is None else Path(state)
    if names_a_url(folder, url):
        return Connection.find(folder, url)
    if folder is None and "SLOTWISE_TASK_ID" in os.environ and Owner.read(Path(DEFAULT_STATE)):
        raise InputError(
            "this is a task, and would hold the room that its own tasks wait for. Give it `supervisor=True`."
        )
    return _OnDemandConnection(folder or Path(DEFAULT_STATE), None if config is None else Path(config))


class _OnDemandConnection(Connection):
    is_transient = True

    def __init__(self, folder: Path, config: Path | None) -> None:
        self._folder, self._config, self._home = folder.absolute(), config and config.absolute(), Path.cwd()
        self._attaching = threading.Lock()
        self._owner: Owner | None = None
        if config and not config.exists():
            raise InputError(f"there is no configuration file {config}")
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._hold = (self._folder / CLIENTS_FILE).open("a+b")
            # It waits here for a service that has just lost its last client.
            fcntl.flock(self._hold, fcntl.LOCK_SH)
            (self._folder / CLIENT_LOCKS).mkdir(exist_ok=True)
            self._own_lock = (self._folder / CLIENT_LOCKS / (name := new_key())).open("wb")
            fcntl.flock(self._own_lock, fcntl.LOCK_EX)
            self.client = f"{name}@{socket.gethostname()}"
        except OSError as error:
            raise InputError(
                f"cannot use {folder} as the state folder: {error.strerror}. Name another."
            ) from error
        try:
            self._attach()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Lets go of the service. The last client waits for it to end, so that the folder is then free."""
        with self._attaching:
            if self._hold.closed:
                return
            is_last = False
            Path(self._own_lock.name).unlink(missing_ok=True)
            self._own_lock.close()
            with self._hold, suppress(BlockingIOError):
                # Said outright, since a child that this process has forked shares the lock.
                fcntl.flock(self._hold, fcntl.LOCK_UN)
                fcntl.flock(self._hold, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(self._hold, fcntl.LOCK_UN)
                is_last = True
        deadline = time.monotonic() + _LEAVING_SECONDS
        while is_last and time.monotonic() < deadline and (owner := self._living()) and owner.on_demand:
            time.sleep(_LOOK_SECONDS)

    def leave_to_parent(self) -> None:
        self._hold.close()
        self._own_lock.close()

    def _call(self, *request: Any, **options: Any) -> httpx.Response:
        try:
            return super()._call(*request, **options)
        except UnreachableError as error:
            if not (self._hold.closed or Path(self._own_lock.name).exists()):
                raise DeniedError(f"{self._folder} was deleted, with the tasks in it") from error
            if isinstance(error, DeniedError | FullDiskError) or not self._attach():
                raise
        return super()._call(*request, **options)

    def _attach(self) -> bool:
        """Finds or starts the folder's service. Returns whether that is another one than before."""
        with self._attaching:
            before, owner = self._owner, self._living()
            # A `serve` that has stopped is being restarted, and must find its folder free.
            was_serve = before and not before.on_demand and before.batch is None
            if self._hold.closed or (owner and owner == before) or (was_serve and not owner):
                return False
            self._owner = owner or self._start()
            super().__init__(*locate(self._folder, None, None))
            return True

    def _living(self) -> Owner | None:
        try:
            return living_owner(self._folder)
        except NotRunningError:
            return None

    def _start(self) -> Owner:
        command = [sys.executable, "-P", "-m", "slotwise", "serve-on-demand", f"--state={self._folder}"]
        command += [f"--config={self._config}"] if self._config else []
        with open(
            self._folder / LOG_FILE, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as log:
            earlier = log.seek(0, os.SEEK_END)
            # In a session of its own, so that Ctrl-C here leaves it to release the workers.
            process = subprocess.Popen(
                command,
                cwd=self._home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            threading.Thread(target=process.wait, name="slotwise service", daemon=True).start()
            while True:
                # In this order, since another client's may have won the folder.
                status = process.returncode
                if owner := self._living():
                    return owner
                if status is not None:
                    log.seek(earlier)
                    said = log.read().decode(errors="replace").strip() or f"it exited with {status}"
                    kind = InputError if status == InputError.exit_status else UnreachableError
                    raise kind(f"cannot start a service for {self._folder}: {said}")
                time.sleep(_LOOK_SECONDS)
