"""The service that a client starts for itself. It ends, with its workers, when the last client has gone."""

import fcntl
import os

import structlog

from slotwise.model.ownership import CLIENTS_FILE
from slotwise.service.clients import GONE
from slotwise.service.run import release_all_workers
from slotwise.service.service import Service
from slotwise.store.batches import open_transient_batches, with_descendants
from slotwise.store.selection import Selection

log = structlog.get_logger()

_LOOK_SECONDS = 0.05  # A client that leaves waits for this.


def serve_while_wanted(service: Service) -> None:
    """Serves until the last client has gone. Other tasks then finish if running, or else stay stored."""
    # Never closed: a client that comes too late then waits for this process to end, and starts another.
    clients = os.open(service.folder.path / CLIENTS_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    tasks, store = service.controller.tasks, service.store
    while not service.stopping.wait(_LOOK_SECONDS):
        try:
            fcntl.flock(clients, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tasks.pause(False)
            continue
        tasks.pause(True)
        if batches := open_transient_batches(store):
            left = Selection(within=with_descendants(store, batches)).ids(store, "finished IS NULL")
            tasks.intake.cancel(left, GONE)
        if not tasks.queries.running:
            if pools := release_all_workers(service, lambda: False):
                log.warning("could not release all workers; the next service will", pools=", ".join(pools))
            return
        fcntl.flock(clients, fcntl.LOCK_UN)
