"""What a SPYT cluster publishes under its discovery path. A master that restarts writes it all anew."""

from typing import Any

import httpx

from slotwise.config.ytsaurus import YtsaurusSettings
from slotwise.model.clock import Clock
from slotwise.providers.protocol import RefusedError, UnavailableError
from slotwise.providers.ytsaurus.operations import Operation, Operations
from slotwise.providers.ytsaurus.proxy import CommandError, Proxy
from slotwise.providers.ytsaurus.wire import Code


class DiscoveryPath:
    """Every call reads afresh, and fails only with a `ProviderError`."""

    def __init__(self, proxy: Proxy, operations: Operations, path: str) -> None:
        self._proxy, self._operations, self.path = proxy, operations, path.rstrip("/")

    def master_uis(self) -> list[str]:
        root = self._root()
        with self._proxy.understanding(root):
            masters = [
                self._read("get", f"{root}/master_jobs/{job}") for job in self._names(f"{root}/master_jobs")
            ]
            urls = [master["webui_url"] for master in masters if master and master.get("webui_url")]
            urls = urls or self._names(f"{root}/webui")
            if not urls:
                raise self._missing("Spark master")
            return [url.rstrip("/") if "://" in url else f"http://{url}" for url in urls]

    def spark_conf(self) -> dict[str, str]:
        document = self._read("get", f"{self._root()}/conf")
        if document is None:
            raise self._missing("Spark configuration")
        with self._proxy.understanding(f"the configuration under {self.path}"):
            return {key: str(value) for key, value in document["spark_conf"].items()}

    def workers_operation(self, remembered: str | None = None) -> Operation:
        """Only running workers publish their operation, so at zero it takes `remembered` or the alias."""
        root = self._root()
        if found := self._only_workers(self._names(f"{root}/children_operations")):
            return found
        if remembered and (found := self._only_workers([remembered])):
            return found
        for master in self._live(self._names(f"{root}/operation")):
            if "workers" in master.tasks:
                return master
            if (alias := master.spec.get("alias")) and (found := self._only_workers([f"{alias}_workers"])):
                return found
        raise self._missing("running workers' operation", ", or set `operation`")

    def _only_workers(self, names: list[str]) -> Operation | None:
        found = [operation for operation in self._live(names) if "drivers" not in operation.tasks]
        if len(found) > 1:
            raise RefusedError(
                f"{self.path} lists several workers' operations ({', '.join(each.id for each in found)}). "
                "Set `operation` to the one that this pool scales."
            )
        return found[0] if found else None

    def _live(self, names: list[str]) -> list[Operation]:
        return [
            operation for operation in map(self._operations.find, names) if operation and not operation.ended
        ]

    def _root(self) -> str:
        """People give both SPYT's --discovery-path and the folder `discovery` in it."""
        inner = f"{self.path}/discovery"
        return self.path if self.path.endswith("/discovery") and not self._read("exists", inner) else inner

    def _names(self, path: str) -> list[str]:
        names = self._read("list", path)
        with self._proxy.understanding(path):
            return sorted(names or ())

    def _read(self, command: str, path: str) -> Any:
        """None if there is no such node."""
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
