"""Answers questions from the service if it runs, and else from its store."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from slotwise.cli.options import state_folder
from slotwise.client.connection import Connection, NotRunningError
from slotwise.model.errors import UnreachableError
from slotwise.model.ownership import DRY_RUN_STATE

if TYPE_CHECKING:
    from slotwise.store.database import Store
    from slotwise.store.selection import Selection

_Answer = TypeVar("_Answer")


def _means_the_dry_run() -> bool:
    """Says whether a dry run's folder is the only one here, or the only one whose service runs."""
    usual, dry_run = state_folder(None), Path(DRY_RUN_STATE)
    return dry_run.exists() and (not usual.exists() or (_is_served(dry_run) and not _is_served(usual)))


def _is_served(folder: Path) -> bool:
    try:
        Connection.find(folder)
    except NotRunningError:
        return False
    return True


class Source:
    """Answers a command's questions from `service` if one runs, and otherwise from `store`."""

    def __init__(
        self,
        state: Path | None,
        url: str | None,
        names: list[str] | None = None,
        batch: int | None = None,
        statuses: Sequence[str] = (),
    ):
        if state is None and url is None and _means_the_dry_run():
            state = Path(DRY_RUN_STATE)
        self.folder = state_folder(state)
        self.query: dict[str, Any] = {"task": names or (), "batch": batch, "status": statuses}
        self._state, self._url = state, url
        self.service = self._find_service()

    def ask(self, question: Callable[["Source"], _Answer]) -> _Answer:
        """Returns the answer, from the store if the service ends meanwhile, as a run's does."""
        try:
            return question(self)
        except UnreachableError:
            if self.service is None or self._find_service():
                raise
        self.service = None
        return question(self)

    def _find_service(self) -> Connection | None:
        try:
            return Connection.find(self._state, self._url)
        except NotRunningError:
            return None

    @cached_property
    def store(self) -> "Store":
        from slotwise.store.database import Store

        return Store.read_only(self.folder)

    @property
    def selection(self) -> "Selection":
        return _selection(self.query)

    def status(self) -> Any:
        if self.service:
            return self.service.get("/v1/status")
        import msgspec

        from slotwise.records.progress import stored_status

        return msgspec.to_builtins(stored_status(self.store))

    def progress(self, failures: int = 0, *, kinds: bool = False, **scope: Any) -> Any:
        """Returns the answer of `/v1/progress`. Only a service tells of `kinds`."""
        if self.service:
            return self.service.get("/v1/progress", failures=failures, kinds=kinds, **self.query | scope)
        from slotwise.records.progress import summary

        return {"batch": None, "cursor": 0} | summary(self.store, self.selection, failures)

    def ended(self, after: int, timeout: float = 0, **scope: Any) -> Any:
        if self.service:
            return self.service.get("/v1/ended", after=after, timeout=timeout, **self.query | scope)
        from slotwise.records.progress import endings

        return endings(self.store, _selection(self.query | scope), after)

    def why(self, limit: int, *, groups: bool = False) -> Any:
        if self.service:
            return self.service.get("/v1/why", limit=limit, groups=groups, **self.query)
        from slotwise.records.why import explain, grouped

        found = {"tasks": explain(self.store, self.selection, limit)}
        return found | {"groups": grouped(self.store, self.selection)} if groups else found

    def output(self, task: int, attempt: int | None, after: int) -> Any:
        if self.service:
            return self.service.get(f"/v1/tasks/{task}/logs", attempt=attempt, after=after)
        from slotwise.records.output import page

        return page(self.store, task, attempt, after)


def _selection(query: dict[str, Any]) -> "Selection":
    from slotwise.model.tasks import Status
    from slotwise.store.selection import Selection

    return Selection(query["task"], query["batch"], statuses=[*map(Status, query["status"])])
