"""Finding the master that leads, and what its `/json/` says."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from slotwise.config.spark import web_ui
from slotwise.model.errors import UnreachableError
from slotwise.workloads.spark.pages import MASTER, LoginError, PageError, Pages


class Addresses(Struct, frozen=True):
    addresses: tuple[str, ...] = ()


class Amount(Struct, frozen=True):
    name: str
    amount: float = 0


class WorkerRow(Struct, frozen=True):
    """Memory is in MiB, here and in the other rows."""

    id: str
    host: str
    state: str
    cores: int
    coresused: int
    memory: int
    memoryused: int
    webuiaddress: str = ""
    resources: dict[str, Addresses] = {}
    resourcesused: dict[str, Addresses] = {}

    @property
    def job(self) -> str | None:
        return next(iter(self.resources.get("jobid", Addresses()).addresses), None)

    @property
    def for_drivers(self) -> bool:
        """It belongs to SPYT's driver operation."""
        return "driverop" in self.resources


class ApplicationRow(Struct, frozen=True):
    id: str
    state: str
    cores: int
    """Granted, not wanted."""
    memoryperexecutor: int
    name: str = ""
    user: str = ""
    starttime: int = 0
    duration: int = 0
    resourcesperexecutor: tuple[Amount, ...] = ()

    @property
    def title(self) -> str:
        """Its name, fit for one line of a log."""
        return "".join(c if c.isprintable() else " " for c in self.name[:80]).strip() or self.id


class DriverRow(Struct, frozen=True):
    id: str
    state: str
    cores: int
    memory: int
    worker: str | None = None


class MasterState(Struct, frozen=True):
    url: str
    status: str
    workers: tuple[WorkerRow, ...]
    activeapps: tuple[ApplicationRow, ...]
    activedrivers: tuple[DriverRow, ...] = ()

    @property
    def present(self) -> list[WorkerRow]:
        return [row for row in self.workers if row.state != "DEAD"]

    def for_ordinary_workers(self) -> "MasterState":
        """Less the waiting drivers that no ordinary worker could run.

        The master does not say which resources a driver waits for. But where SPYT has workers for drivers, it
        makes each driver ask for `driverop`, which only those have. Dead ones count, as they come back.
        """
        if not any(row.for_drivers for row in self.workers):
            return self
        return replace(self, activedrivers=tuple(d for d in self.activedrivers if d.state != "SUBMITTED"))


class Master:
    def __init__(self, discover: Callable[[], Sequence[str]], pages: Pages) -> None:
        self._discover = discover
        self._pages = pages
        self._uis: list[str] = []
        """The leader's first. Empty until a reading succeeds, and after one fails."""
        self._urls: dict[str, str] = {}
        """Each web UI's `spark://` address. Empty for one that did not answer."""

    @property
    def ui(self) -> str:
        """Where the last reading came from."""
        return self._uis[0]

    def read(self) -> MasterState:
        failures: dict[str, PageError] = {}
        known, self._uis = self._uis, []
        state = self._leader_among(known, failures) or self._leader_among(self._discovered(), failures)
        if state is None:
            self._urls.clear()
            causes = "; ".join(map(str, failures.values())) or "no address is known"
            if any(isinstance(failure, LoginError) for failure in failures.values()):
                raise UnreachableError(
                    f"The Spark master cannot be read ({causes}). "
                    "If it asks for a login, put an Authorization header in `spark.authorization_file`."
                )
            raise UnreachableError(
                f"No Spark master is in charge ({causes}). "
                "Check that one runs, and that the pool's `spark` table leads to its web UI."
            )
        return state

    def rediscover(self) -> list[str]:
        """Forget any address that is no longer named, since another master may answer there."""
        known, self._uis = self._uis, []
        named = self._discovered()
        if known and known[0] in named:
            self._uis = list(dict.fromkeys([known[0], *named]))
        return named

    def url(self) -> str:
        if not self._uis:
            self.read()
        for ui in self._uis:
            if ui not in self._urls:
                with suppress(PageError):
                    self._ask(ui)
        addresses = (self._urls[ui].removeprefix("spark://") for ui in self._uis)
        return "spark://" + ",".join(dict.fromkeys(filter(None, addresses)))

    def _discovered(self) -> list[str]:
        try:
            return [web_ui(address) for address in self._discover()]
        except ValueError as error:
            raise UnreachableError(f"The Spark master's address is unusable: {error}") from error

    def _leader_among(self, uis: list[str], failures: dict[str, PageError]) -> MasterState | None:
        for ui in uis:
            if ui in failures:
                continue
            try:
                state = self._ask(ui)
            except PageError as error:
                failures[ui] = error
                continue
            # A standby answers with empty lists, and a recovering master with partial ones.
            if state.status == "ALIVE":
                self._uis = [ui, *(other for other in uis if other != ui)]
                return state
            failures[ui] = PageError(ui, f"its status is {state.status}")
        return None

    def _ask(self, ui: str) -> MasterState:
        self._urls.setdefault(ui, "")
        state = self._pages.json(f"{ui}/json/", MasterState, MASTER)
        self._urls[ui] = state.url
        return state.for_ordinary_workers()
