"""What a SPYT cluster publishes under its discovery path. A master that restarts writes it all anew."""

import re
from collections.abc import Iterator
from typing import Any

import httpx

from slotwise.model.clock import Clock
from slotwise.model.jobs import JobState
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import parse_size
from slotwise.providers.protocol import RefusedError, UnavailableError
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import Operation, Operations
from slotwise.providers.ytsaurus.proxy import CommandError, Proxy
from slotwise.providers.ytsaurus.settings import YtsaurusSettings
from slotwise.providers.ytsaurus.wire import Code

_WORKER_SIZE = re.compile(r"--cores (\d{1,6}) --memory (\d{1,12}[KMGT]B?)\b", re.IGNORECASE)


class DiscoveryPath:
    """Reads a SPYT discovery path. Every call reads afresh, and fails only with a `ProviderError`."""

    def __init__(self, proxy: Proxy, operations: Operations, path: str) -> None:
        self._proxy, self._operations, self.path = proxy, operations, path.rstrip("/")

    def master_uis(self) -> list[str]:
        """Returns the master's addresses, best first. Raises if the master is known to have ended."""
        root = self._root()
        jobs = self._names(f"{root}/master_jobs")
        self._check_master_runs(self._names(f"{root}/operation"), jobs)
        with self._proxy.understanding(root):
            masters = [self._read("get", f"{root}/master_jobs/{job}") for job in jobs]
            urls = [master["webui_url"] for master in masters if master and master.get("webui_url")]
            urls += self._names(f"{root}/webui")
            if not urls:
                raise self._missing("Spark master")
            return list(dict.fromkeys(url.rstrip("/") if "://" in url else f"http://{url}" for url in urls))

    def spark_conf(self) -> dict[str, str]:
        document = self._read("get", f"{self._root()}/conf")
        if document is None:
            raise self._missing("Spark configuration")
        with self._proxy.understanding(f"the configuration under {self.path}"):
            return {key: str(value) for key, value in document["spark_conf"].items()}

    def published_operations(self) -> list[str]:
        """Returns the workers' and drivers' operations. Each is added when one of its jobs starts."""
        return self._names(f"{self._root()}/children_operations")

    def workers_operation(self, remembered: str | None = None) -> Operation:
        """Finds the workers' operation. With no workers to publish it, by `remembered` or the alias."""
        ended = []
        for names in self._places_of_workers(remembered):
            found = [each for each in self._found(names) if "drivers" not in each.tasks]
            live = [each for each in found if not each.ended]
            if len(live) > 1:
                raise RefusedError(
                    f"{self.path} lists several workers' operations ({', '.join(each.id for each in live)}). "
                    "Set `operation` to the one that this pool scales."
                )
            if live:
                return live[0]
            ended += found
        if ended:
            last = next((each for each in ended if each.id == remembered), ended[0])
            raise UnavailableError(
                f"The workers' operation under {self.path}, {last.id}, has {last.state_text}. "
                "Launch the cluster again."
            )
        raise self._missing("running workers' operation", ", or set `operation`")

    def worker_size(self) -> Resources | None:
        """Returns what a worker offers Spark, by its command. The job's limits have overheads added."""
        try:
            command = self.workers_operation().tasks.get("workers", {}).get("command")
        except (UnavailableError, RefusedError):
            return None
        found = _WORKER_SIZE.search(str(command))
        return Resources(int(found[1]) * CPU, parse_size(found[2])) if found else None

    def _places_of_workers(self, remembered: str | None) -> Iterator[list[str]]:
        yield self.published_operations()
        yield [remembered] if remembered else []
        for master in self._found(self._names(f"{self._root()}/operation")):
            if "workers" in master.tasks:
                yield [master.id]
            elif (alias := master.spec.get("alias")) and not master.ended:
                yield [f"{alias}_workers"]

    def _check_master_runs(self, operations: list[str], jobs: list[str]) -> None:
        """Raises if the master has ended. Its addresses stay behind, and may be another cluster's now."""
        if not operations:
            return
        try:
            found = self._found(operations)
            master = next((each for each in found if not each.ended), None)
            looked_up = [Jobs(self._proxy).look_up(master, job) for job in jobs] if master else []
        except CommandError:
            return  # With no right to read the master's operation, the path's word is all there is.
        if master is None:
            what = f"operation {found[0].id} has {found[0].state_text}" if found else "operation is gone"
        elif looked_up and all(job and job.state is not JobState.RUNNING for job in looked_up):
            what = f"job {jobs[0]} has ended, and no other has taken its place yet"
        else:
            return
        raise UnavailableError(f"The Spark master under {self.path} does not run: its {what}.")

    def _found(self, names: list[str]) -> list[Operation]:
        return [operation for operation in map(self._operations.find, names) if operation]

    def _root(self) -> str:
        """Returns the `discovery` folder. People give both it and SPYT's --discovery-path above it."""
        inner = f"{self.path}/discovery"
        return self.path if self.path.endswith("/discovery") and not self._read("exists", inner) else inner

    def _names(self, path: str) -> list[str]:
        names = self._read("list", path)
        with self._proxy.understanding(path):
            return sorted(names or ())

    def _read(self, command: str, path: str) -> Any:
        """Returns the command's value, or None if there is no such node."""
        try:
            reply = self._proxy.read(command, path=path)
        except CommandError as error:
            if Code.NO_SUCH_PATH in error.codes:
                return None
            raise
        with self._proxy.understanding(path):
            return reply["value"]

    def _missing(self, what: str, other_fix: str = "") -> UnavailableError:
        return UnavailableError(
            f"YTsaurus at {self._proxy.url} shows no {what} under {self.path}. "
            f"Check that the cluster runs and that this is its discovery path{other_fix}."
        )


class Discovery(DiscoveryPath):
    """A discovery path with a connection of its own, for use outside a provider."""

    def __init__(
        self,
        settings: YtsaurusSettings,
        path: str,
        clock: Clock,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        proxy = Proxy(settings, clock, transport)
        super().__init__(proxy, Operations(proxy), path)

    def close(self) -> None:
        self._proxy.close()
