"""Finding the cluster and the credentials, by kubectl's rules."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.models import Cluster, Context, User

from slotwise.providers.kubernetes.settings import KubernetesSettings


class _Cluster(Cluster):
    """A kubeconfig's cluster, with the keys that lightkube leaves out."""

    tls_server_name: str | None = msgspec.field(name="tls-server-name", default=None)
    proxy_url: str | None = msgspec.field(name="proxy-url", default=None)


class Access(NamedTuple):
    config: SingleConfig
    tls_server_name: str | None = None
    proxy_url: str | None = None


_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def find_access(settings: KubernetesSettings) -> Access:
    listed = [Path(path).expanduser() for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    if settings.kubeconfig:
        paths = [settings.kubeconfig]
    elif present := [path for path in listed if path.is_file() and path.stat().st_size]:
        paths = present
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        return Access(_selected(KubeConfig.from_service_account(), None))
    elif listed:
        raise ConfigError(f"every file in KUBECONFIG is missing or empty ({', '.join(map(str, listed))})")
    else:
        paths = [Path("~/.kube/config")]
    config = _selected(_merged([_read(path.expanduser()) for path in paths]), settings.context)
    assert isinstance(config.cluster, _Cluster)
    return Access(config, config.cluster.tls_server_name, config.cluster.proxy_url)


def _selected(whole: KubeConfig, context: str | None) -> SingleConfig:
    try:
        config = whole.get(context)
    except KeyError as error:
        raise ConfigError(f"the context names {error}, which no file defines") from error
    assert config
    return config


def _merged(files: list[KubeConfig]) -> KubeConfig:
    """Merges files. The first to define a name wins, and a context may use another file's entries."""
    return KubeConfig(
        clusters={name: each for file in reversed(files) for name, each in file.clusters.items()},
        contexts={name: each for file in reversed(files) for name, each in file.contexts.items()},
        users={name: each for file in reversed(files) for name, each in file.users.items()},
        current_context=next((file.current_context for file in files if file.current_context), None),
    )


def _read(path: Path) -> KubeConfig:
    def section(kind: str, model: type) -> dict[str, Any]:
        return {
            entry["name"]: msgspec.convert(_anchored(entry[kind] or {}, path.absolute().parent), model)
            for entry in document.get(f"{kind}s") or ()
        }

    try:
        document = yaml.safe_load(path.read_bytes())
        return KubeConfig(
            clusters=section("cluster", _Cluster),
            contexts=section("context", Context),
            users=section("user", User),
            current_context=document.get("current-context"),
        )
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        # The parser's message would quote the file, and it holds credentials.
        raise ConfigError(f"{path} is not a valid kubeconfig") from None


def _anchored(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the entry with its relative paths starting from the file's folder."""
    return entry | {key: str(folder / entry[key]) for key in _PATH_KEYS if entry.get(key)}
