"""The long-running controller: its state folder, its timers, and the reloading of its configuration."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import structlog

from slotwise.config.settings import Settings
from slotwise.controller.cadence import LOCAL_GAP, REMOTE_GAP, watched
from slotwise.controller.controller import Controller
from slotwise.model.errors import InputError, SlotwiseError
from slotwise.model.events import Event
from slotwise.model.open_files import raise_limit
from slotwise.model.ownership import HEARTBEAT_SECONDS, Owner
from slotwise.model.reasons import Reason, Why
from slotwise.service import copies
from slotwise.service.clients import GONE, Clients
from slotwise.service.listener import listen, listen_aside
from slotwise.service.ticker import Ticker
from slotwise.service.tokens import Tokens
from slotwise.service.upkeep import finish, schedule_upkeep
from slotwise.store.batches import mark_cancelled
from slotwise.store.controllers import REPLAYS, record_alive, record_start, record_stop
from slotwise.store.database import Store, StoreError
from slotwise.store.folder import StateFolder
from slotwise.store.moves import follow_state_folder
from slotwise.workloads.tasks import Dial, Finished, Hooks, record_earlier_files

log = structlog.get_logger()

_UPKEEP_SECONDS = 0.25  # How late a delayed retry can start.
_STAGGER = 0.025  # Seconds between pools' first ticks, so that a fleet's do not all need a thread at once.
_RELOAD_SECONDS = 0.4  # An edit is taken up within a second.


class Service:
    """Construction takes the state folder and starts nothing. Leaving the `with` block gives it back."""

    def __init__(
        self,
        state: Path,
        settings: Settings,
        *,
        dry_run: bool = False,
        must_act: bool = False,
        take_over: bool = False,
        on_finish: Callable[[Finished], None] | None = None,
    ) -> None:
        """A copy of a state folder only observes, or with `must_act` is refused, unless it takes over."""
        self.stopping = threading.Event()
        self.failure: SlotwiseError | None = None
        """Why it stopped of its own accord."""
        self.settings, self._ticker = settings, Ticker()
        self._number = 0
        """Among the folder's controllers. 0 until it has started."""
        raise_limit()
        with ExitStack() as undo:
            self.folder = StateFolder(state)
            undo.callback(self.folder.release)
            self.store = Store.open(self.folder.path, wal=not self.folder.is_on_network)
            undo.callback(self.store.close)
            if dry_run and self.store.get("dry_run") == 0:
                raise InputError(
                    f"{state} is a live controller's state folder. Give a dry run its own with --state."
                )
            if self.store.get(REPLAYS):
                raise InputError(
                    f"{state} holds a replay, with its virtual times. Name another folder with --state."
                )
            why_not = self._why_not_act(must_act=must_act, take_over=take_over)
            record_earlier_files(self.store, *follow_state_folder(self.store, str(state)))
            self.tokens, self.clients = Tokens(self.folder), Clients(self.folder.path, self.store)
            self.listener = (listen_aside if why_not else listen)(settings.controller, self.store)
            undo.callback(self.listener.socket.close)
            listener = self.listener
            hooks = Hooks(
                dial=Dial(listener.local_url, listener.url, self.tokens.agent, listener.authority),
                on_inputs=partial(self._ticker.wake, "inputs"),
                on_finish=on_finish,
                task_token=self.tokens.for_attempt,
            )
            self.controller = Controller(
                self.store,
                time,
                self.folder.path,
                observing=why_not or (Why.DRY_RUN() if dry_run else None),
                wake=lambda pool: self._ticker.wake(f"pool {pool}"),
                hooks=hooks,
            )
            self._undo = undo.pop_all()

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *exception: object) -> None:
        """Workers and their tasks keep running."""
        with self._undo:
            self.stop_ticking()
            if self._number and not self.failure:
                finish(self.controller)
                self.controller.close()
                with suppress(StoreError):
                    record_stop(self.store, self._number, time.time())

    def start(self, batch: int | None = None, *, on_demand: bool = False) -> None:
        listener = self.listener
        owner = Owner(
            socket.gethostname(),
            os.getpid(),
            listener.local_url,
            listener.url,
            listener.authority,
            batch,
            on_demand,
        )
        self._number = record_start(self.store, str(owner), time.time(), dry_run=self.controller.dry_run)
        with self.store.all_or_nothing():
            mark_cancelled(self.store, dict.fromkeys(self._abandoned_calls(), GONE))
        self.controller.start(self.settings)
        self.folder.announce(owner)
        self._ticker.start()
        self._schedule_pools(())
        self._ticker.every("upkeep", _UPKEEP_SECONDS, self.controller.tasks.upkeep)
        self._ticker.every("inputs", _UPKEEP_SECONDS, self.controller.tasks.measure_inputs)
        self._ticker.every("clients", _UPKEEP_SECONDS, self._tidy_after_clients)
        self._ticker.every("heartbeat", HEARTBEAT_SECONDS, self._beat)
        self._ticker.every("removed pools", HEARTBEAT_SECONDS, self.controller.settle_removed_pools)
        schedule_upkeep(self.controller, self._ticker)

    def stop_ticking(self) -> None:
        """End the step in hand, and take no other."""
        self.stopping.set()
        self._ticker.stop()

    def follow(self, path: Path, load: Callable[[], Settings]) -> None:
        """Take up the configuration whenever its file changes. One that was refused is tried again."""
        last = taken = b""

        def look() -> None:
            nonlocal last, taken
            with suppress(OSError):
                before, last = last, path.read_bytes()
                # The same twice over, or it may be half written.
                if (
                    last == before
                    and last.strip()
                    and (last != taken or self.controller.rejected_configuration)
                ):
                    taken = last
                    self._reload(load)

        # Polled, since inotify misses changes on NFS and through a ConfigMap's links.
        if path.is_file():
            self._ticker.every("configuration", _RELOAD_SECONDS, look)

    def _reload(self, load: Callable[[], Settings]) -> None:
        old = self.controller.settings
        try:
            if (new := load()) != old:
                self.controller.configure(new)
        except SlotwiseError as error:
            if self.controller.rejected_configuration != str(error):
                log.error("keeping the old configuration", problem=str(error))
            self.controller.rejected_configuration = str(error)
            return
        self.controller.rejected_configuration = ""
        if new == old:
            return
        self.settings = new
        self.store.emit(Event.CONTROLLER_RELOADED, self._number, time.time())
        self._schedule_pools(tuple(old.pools))
        log.info("configuration reloaded")
        if any(
            getattr(new.controller, key) != getattr(old.controller, key) for key in ("listen", "url", "tls")
        ):
            log.warning("`listen`, `url` and `tls` take effect at the next start")

    def _schedule_pools(self, before: tuple[str, ...]) -> None:
        controller, pools = self.controller, self.controller.pools
        for name in set(before) - pools.keys():
            self._ticker.remove(f"pool {name}")
        for index, (name, pool) in enumerate(pools.items()):
            gap = LOCAL_GAP if pool.settings.traits.is_on_this_machine else REMOTE_GAP
            self._ticker.every(
                f"pool {name}", pool.period, partial(controller.tick, name), gap, index * _STAGGER
            )
        to_watch = watched(pools.values())
        for name in set(before).difference(to_watch):
            self._ticker.remove(f"watch {name}")
        for index, (name, seconds) in enumerate(to_watch.items()):
            self._ticker.every(f"watch {name}", seconds, partial(controller.watch, name), 0, index * _STAGGER)

    def _abandoned_calls(self) -> list[int]:
        return (
            []
            if self.controller.tasks.stood_down
            else self.clients.abandoned_tasks(self.settings.controller.lease)
        )

    def _tidy_after_clients(self) -> None:
        if abandoned := self._abandoned_calls():
            self.controller.tasks.intake.cancel(abandoned, GONE)
        self.controller.tasks.intake.objects.sweep()

    def _why_not_act(self, *, must_act: bool, take_over: bool) -> Reason | None:
        folder = self.folder.path
        if original := copies.original_of(folder, self.store):
            why = Why.COPY(home=original)
            if take_over:
                copies.refuse_if_served(original)
            elif not must_act:
                log.warning("leaving the workers and tasks to another controller", reason=str(why))
                return why
            elif copies.separate(folder, self.store):
                log.warning("this copy of a state folder is now a folder of its own", folder=str(folder))
            else:
                raise InputError(f"cannot run in {folder}, because {why}. Or name another with --state.")
        copies.make_home(folder, self.store)
        return None

    def _beat(self) -> None:
        if other := self.folder.beat():
            self.failure = InputError(
                f"{self.folder.path} was taken over by {other} while this one was silent."
            )
            self.stopping.set()
        elif not self.store.problem:
            record_alive(self.store, time.time())
