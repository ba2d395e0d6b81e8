"""`slotwise worker`: one thread that waits on the controller, the tasks and signals together."""

import os
import secrets
import selectors
import signal
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial

from slotwise.agent.environment import Environments
from slotwise.agent.file_runner import FileRunner
from slotwise.agent.link import Link, say
from slotwise.agent.machine import gpu_devices, usable_size
from slotwise.agent.runner import ProcessRunner
from slotwise.agent.state import Agent, Departure
from slotwise.agent.wire import Address
from slotwise.model.errors import SlotwiseError, UnreachableError
from slotwise.model.messages import PROTOCOL, Hello
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import HOUR, MB
from slotwise.model.version import VERSION

OUTPUT_IN_MEMORY = MB
"""Bytes of one stream past which it moves to a temporary file."""


def run_worker(
    *,
    url: str,
    pool: str,
    token: str,
    cpus: float | None,
    memory: int | None,
    gpus: int | None,
    gpu_type: str | None,
    job: str | None,
    authority: str | None,
) -> int:
    """Runs tasks until it is time to leave, and returns the exit status. It takes over signals."""
    usable, devices = usable_size(), gpu_devices(gpus)
    size = Resources(
        usable.millicpus if cpus is None else round(cpus * CPU),
        usable.memory if memory is None else memory,
        len(devices),
        gpu_type,
    )
    hello = Hello(
        PROTOCOL,
        VERSION,
        identity=secrets.token_urlsafe(),
        pool=pool,
        job=job,
        host=socket.gethostname(),
        size=size,
        clock=time.time(),
    )
    try:
        address = Address.parse(url, token, authority)
        _Loop(address, hello, Environments(os.environ, url, authority), devices).run()
    except SlotwiseError as error:
        say(str(error))
        return error.exit_status
    return 0


class _Loop:
    def __init__(self, address: Address, hello: Hello, environments: Environments, gpus: list[str]) -> None:
        self._url = address.url
        self._told_to_stop = False
        self._selector = selectors.DefaultSelector()
        self._bell = self._hear_signals()
        self._runner = ProcessRunner(self._selector, environments, gpus, self._wrote)
        storage = partial(tempfile.SpooledTemporaryFile, OUTPUT_IN_MEMORY)
        self._files = FileRunner(
            self._runner, self._ring, lambda saving: self._agent.saving(saving), self._wrote
        )
        self._agent = Agent(time, self._files, hello, storage)
        self._link = Link(address, self._agent, self._selector, self._ring)

    def run(self) -> None:
        try:
            while self._agent.departure is None:
                self._turn()
        finally:
            self._runner.close()
            self._link.close()
        if self._agent.departure is Departure.ABANDONED:
            raise UnreachableError(
                f"The controller at {self._url} has been gone for two leases ({self._link.trouble}), "
                "so this worker leaves."
            )

    def _turn(self) -> None:
        agent, runner, link = self._agent, self._runner, self._link
        wake = min(agent.next_wake(reporting=link.is_ready), runner.next_wake(), link.next_wake())
        for key, _ in self._selector.select(min(wake - time.monotonic(), HOUR)):
            key.data()
        if self._told_to_stop:
            agent.stop()
        for result in self._files.collect():
            agent.ended(result)
        if used := runner.outgrown():
            agent.outgrew(used)
        agent.advance()
        if agent.departure is None:
            link.advance()

    def _wrote(self, key: int, stream: int, data: bytes) -> None:
        self._agent.wrote(key, stream, data)

    def _hear_signals(self) -> int:
        """Makes signals end the selector's wait, through a pipe whose writing end it returns."""
        ear, bell = os.pipe()
        os.set_blocking(bell, False)
        self._selector.register(ear, selectors.EVENT_READ, partial(os.read, ear, 4096))
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # SIGUSR1 tells a Spark worker, too, that its machine is going. Grid Engine and LSF warn by SIGUSR2.
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2:
            signal.signal(number, self._note_stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return bell

    def _note_stop(self, *_: object) -> None:
        self._told_to_stop = True

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell, b"\0")
