"""Tells a worker what is on record of a task's files, and records what its attempt made of them."""

import glob
import time
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.files import Aside, Claim, aside_path
from slotwise.model.messages import Earlier, Files
from slotwise.model.recipes import recipe
from slotwise.model.scripts import scripts_of
from slotwise.model.tasks import Outcome, Status
from slotwise.model.workers import Member
from slotwise.scheduling.entries import Entry
from slotwise.store.batches import tally
from slotwise.store.claims import claims_of
from slotwise.store.database import Store
from slotwise.store.ledger import Order
from slotwise.store.successes import (
    Output,
    Success,
    outputs_at,
    successes_by_id,
    unsettle,
    write_output,
    write_success,
)


class Sent(NamedTuple):
    """An assignment, as far as its result needs it."""

    order: Order
    time: float
    tag: str
    """The tag goes into the names of what the attempt moves aside."""
    outputs: dict[Claim, Output]


class FileRecords:
    """Reads and writes the records of tasks' files. Every method needs the store's lock."""

    def __init__(self, store: Store, state: str) -> None:
        self._store, self._state = store, state
        self._uncommitted: dict[str, Output] = {}
        """A retry can be assigned before the commit of the result that led to it."""

    def read(self, entry: Entry, order: Order, key: int, now: float) -> Sent:
        command = order.command
        claims = claims_of(self._store, entry.id) if command.outputs or command.streams else []
        stored = outputs_at(self._store, [claim.path for claim in claims])
        outputs = {
            each: self._uncommitted.get(each.path) or stored.get(each.path, Output()) for each in claims
        }
        tag = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{key}" if claims else ""
        return Sent(order, now, tag, outputs)

    def for_agent(self, entry: Entry, sent: Sent) -> Files | None:
        order, saved = sent.order, entry.progress.saved if entry.request.restartable else None
        scripts = scripts_of(order.command) if _is_recorded(entry, sent) else ()
        if not (sent.outputs or order.inputs or scripts or saved is not None):
            return None
        return Files(
            order.inputs,
            scripts,
            # What it comes after may have failed to make them.
            needs_inputs=not entry.request.allow_failed,
            outputs={claim.path: output.record for claim, output in sent.outputs.items()},
            tag=sent.tag,
            earlier=self._earlier(entry, sent),
            state=self._state,
            saved=saved,
        )

    def assigned(self, sent: Sent) -> None:
        """Record where the earlier versions will go, in case the worker never says."""
        for claim, (made_by, record) in sent.outputs.items():
            unsettle(self._store, claim.place)
            self._write(
                claim, Output(made_by, replace(record, is_settled=False, aside=(*record.aside, sent.tag)))
            )

    def ended(
        self, entry: Entry, sent: Sent, outcome: Outcome, worker: Member, now: float
    ) -> tuple[Aside, ...]:
        """Returns what the attempt has left under other names."""
        command, has_succeeded = sent.order.command, outcome.cause is None
        has_files = sent.outputs or outcome.stamps or entry.request.supervisor
        if has_succeeded and _is_recorded(entry, sent) and (has_files or sent.order.run_file):
            success = Success(
                task=entry.id,
                recipe=recipe(command),
                workdir=command.workdir,
                basis=sent.order.basis,
                began=sent.time,
                ended=now,
                pool=worker.pool,
                host=worker.host,
                stamps=outcome.stamps or {},
                results=tuple([command.short(glob.escape(path)) for path in command.results]),
                run_file=sent.order.run_file,
                parent=entry.parent,
            )
            write_success(self._store, success)
        if outcome.outputs is None:
            made = (claim.path for claim, output in sent.outputs.items() if output.record.is_settled)
            return tuple([Aside(path, aside_path(path, sent.tag)) for path in made])
        for claim, output in sent.outputs.items():
            if record := outcome.outputs.get(claim.path):
                self._write(claim, Output(entry.id if has_succeeded else output.made_by, record))
        return outcome.aside

    def committed(self) -> None:
        self._uncommitted.clear()

    def _earlier(self, entry: Entry, sent: Sent) -> Earlier | None:
        makers = {output.made_by for output in sent.outputs.values() if output.made_by}
        # A task that follows others of its batch has to run because one of those has, or it would be kept.
        if not makers or (sent.order.follows_others and tally(self._store, [entry.batch])[Status.SUCCEEDED]):
            return None
        command = sent.order.command
        own = recipe(command), command.workdir, sent.order.basis
        for success in successes_by_id(self._store, makers).values():
            if (success.recipe, success.workdir, success.basis) == own:
                paths = (claim.path for claim, each in sent.outputs.items() if each.made_by == success.task)
                return Earlier(tuple(paths), dict(success.stamps), success.began)
        return None

    def _write(self, claim: Claim, output: Output) -> None:
        self._uncommitted[claim.path] = output
        write_output(self._store, claim, output)


def _is_recorded(entry: Entry, sent: Sent) -> bool:
    """Says whether a resumed run could ever ask what became of the task."""
    return bool(sent.outputs or sent.order.run_file or entry.parent is not None)
