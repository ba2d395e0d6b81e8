"""A state folder that a test fills step by step, through the store's own writers."""

from slotwise.model.events import Event
from slotwise.model.resources import Resources
from slotwise.model.tasks import Command, Outcome, Request, Status, Submission, TaskSpec
from slotwise.scheduling.entries import Entry
from slotwise.store.batches import BatchWriter, Inheritance, Origin
from slotwise.store.database import Store
from slotwise.store.ledger import Ledger
from slotwise.store.pools import PoolRecord
from slotwise.store.roster import Roster
from tests.support import VirtualClock

ONE_CPU = Resources(1000)


def task(name="align", run="true", request=None, **options):
    return TaskSpec(Request(name, **request or {}), Command(run, "/"), **options)


class Story:
    def __init__(self, folder, wal=True):
        self.folder, self.clock = folder, VirtualClock()
        self.store = Store.open(folder, wal=wal)
        self.store.row("PRAGMA synchronous = OFF")
        self.ledger, self.roster = Ledger(self.store), Roster(self.store)
        self.store.put("owner", "abc123")
        self.start_controller()
        self.pool = PoolRecord(self.store, "small", self.now)
        self.worker = self.add_worker()

    @property
    def now(self):
        return self.clock.time()

    def start_controller(self):
        last = self.store.get("controller", 0)
        if self.store.get("controller_running"):
            self.store.emit(Event.CONTROLLER_CRASHED, last, self.now)
        self.store.emit(Event.CONTROLLER_STARTED, last + 1, self.now)
        self.store.put("controller", last + 1)
        self.store.put("controller_running", True)
        self.store.commit()

    def stop_controller(self):
        self.store.emit(Event.CONTROLLER_STOPPED, self.store.get("controller"), self.now)
        self.store.put("controller_running", False)
        self.store.commit()

    def resize(self, ending=Event.POOL_RESIZED, times=1):
        for _ in range(times):
            self.store.emit(Event.POOL_RESIZING, "small", self.now)
            self.store.emit(ending, "small", self.now)
        self.store.commit()

    def add_worker(self):
        member = self.roster.join(
            "small", str(self.store.get("last_worker")), None, "host", ONE_CPU, self.now
        )
        self.store.commit()
        return member

    def stop_worker(self, member=None):
        self.roster.stop(member or self.worker, "released", self.now)
        self.store.commit()

    def submit(self, *tasks, parent=None):
        writer = BatchWriter(self.store, Submission(tasks), self.now, Inheritance())
        writer.write_whole(Origin(parent=parent and parent.id))
        self.store.commit()
        return [Entry(id, one.request, batch=writer.batch) for id, one in zip(writer.ids, tasks, strict=True)]

    def start(self, entry, given=ONE_CPU):
        entry.attempts, entry.tries = entry.attempts + 1, entry.tries + 1
        entry.worker, entry.given = self.worker.id, given
        self.ledger.started(entry, "small", self.now)
        self.store.commit()

    def end(self, entry, cause=None, retry=False, **measured):
        self.ledger.ended(entry, Outcome(cause, **{"exit_status": 1 if cause else 0} | measured), self.now)
        if retry:
            self.ledger.retried(entry, "it failed", self.now)
        else:
            self.ledger.finished(entry, Status.FAILED if cause else Status.SUCCEEDED, "", self.now)
        self.store.commit()

    def run(self, count=1, parent=None):
        """A batch of tasks that succeed."""
        entries = self.submit(*[task()] * count, parent=parent)
        for entry in entries:
            self.start(entry)
            self.end(entry)
        return entries

    def column(self, sql):
        return [row[0] for row in self.store.rows(sql)]
