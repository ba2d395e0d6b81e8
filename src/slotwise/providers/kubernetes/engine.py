"""Pods: found by their labels, and tagged in their names."""

from collections.abc import Sequence
from contextlib import suppress

import structlog

from slotwise.model.jobs import Job, JobState, Launch
from slotwise.providers.kubernetes.manifests import pod_manifest, secret_manifest
from slotwise.providers.kubernetes.pods import DELETED, Pod, read_pod
from slotwise.providers.kubernetes.server import ApiServer, Json
from slotwise.providers.kubernetes.settings import KubernetesSettings
from slotwise.providers.protocol import OverQuotaError, PoolContext, ProviderError, UnavailableError
from slotwise.providers.single_jobs import Listing, pool_label

log = structlog.get_logger()

TIDY_AT_ONCE = 50  # A request each, and the tick waits for them.
STRICT = {"fieldValidation": "Strict"}
"""A misspelt field of the template is refused, not dropped."""


class KubernetesEngine:
    lag_seconds = 60

    def __init__(self, settings: KubernetesSettings, context: PoolContext) -> None:
        self._settings = settings
        self._context = context
        self._server = ApiServer(settings, context.clock)
        self._prefix = f"slotwise-{pool_label(context.pool)}-"
        self._labels = {"slotwise/owner": context.owner, "slotwise/pool": pool_label(context.pool)}
        self._pods: dict[str, Pod] = {}
        self._spent: list[Pod] = []

    def listing(self) -> Listing:
        pods = self._read_pods()
        # A pod that ends by itself stays listed, so one that vanished between readings was deleted.
        vanished = [name for name, pod in self._pods.items() if name not in pods and not pod.job.ending]
        setback = next((pod.setback for pod in pods.values() if pod.setback), "")
        if setback and not any(pod.setback for pod in self._pods.values()):
            log.warning("a pod cannot start yet", pool=self._context.pool, problem=setback)
        self._pods = pods
        self._spent = [pod for pod in pods.values() if pod.spent]
        return Listing(
            jobs=(
                *(Job(name, JobState.ENDED, *DELETED) for name in vanished),
                *(p.job for p in pods.values()),
            ),
            tags={name.removeprefix(self._prefix) for name in pods},
            sold_out=next((pod.sold_out for pod in pods.values() if pod.sold_out), ""),
        )

    def start(self, launch: Launch, tag: str) -> None:
        name = self._prefix + tag
        pod = self._server.call(
            "POST", "pods", pod_manifest(self._settings, launch, name, self._labels), STRICT
        )
        if not launch.secrets:
            return
        try:
            self._server.call("POST", "secrets", secret_manifest(pod, launch.secrets))
        except ProviderError:
            # Should this fail too, the pod shows as one that cannot start, and is tidied away.
            with suppress(ProviderError):
                self.stop([name])
            raise

    def withdraw(self, jobs: Sequence[str]) -> None:
        if changed := [job for job in jobs if not self._delete_if_unchanged(self._pods[job])]:
            # Most often the scheduler has only noted that it has no room.
            pods = self._read_pods()
            for job in changed:
                if job in pods and pods[job].job.state is JobState.PENDING:
                    self._delete_if_unchanged(pods[job])

    def stop(self, jobs: Sequence[str]) -> None:
        for job in jobs:
            self._server.call("DELETE", f"pods/{job}", harmless=(404,))

    def signal(self, job: str) -> bool:
        """Returns False. Signalling would take the right to run any command in any pod."""
        return False

    def tidy(self) -> bool:
        spent, self._spent = self._spent[:TIDY_AT_ONCE], []
        for pod in spent:
            self._delete_if_unchanged(pod)
        return bool(spent)

    def check(self) -> list[str]:
        self.listing()
        launch, name = self._context.launch(), f"{self._prefix}check"
        pod = pod_manifest(self._settings, launch, name, self._labels)
        found = [f"pods in the namespace {self._server.namespace} can be listed"]
        self._server.call("DELETE", f"pods/{name}", {"dryRun": ["All"]}, harmless=(404,))
        found.append("pods can be deleted")
        found.append(self._rehearse("pods", pod, f"a pod of {launch.size}"))
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        return [*found, self._rehearse("secrets", secret, "its Secret")]

    def close(self) -> None:
        self._server.close()

    def _read_pods(self) -> dict[str, Pod]:
        selector = ",".join(f"{key}={value}" for key, value in self._labels.items())
        answer = self._server.call("GET", "pods", query={"labelSelector": selector})
        try:
            items = sorted(answer["items"], key=lambda item: item["metadata"]["creationTimestamp"])
            return {item["metadata"]["name"]: read_pod(item, self._context.clock.time()) for item in items}
        except (KeyError, TypeError, ValueError) as error:
            raise UnavailableError(
                f"Kubernetes sent a list of pods that cannot be read: {error!r}"
            ) from error

    def _delete_if_unchanged(self, pod: Pod) -> bool:
        """Deletes a pod unless it has changed since it was read, as by getting a node."""
        unchanged = {"preconditions": {"resourceVersion": pod.version}}
        return bool(self._server.call("DELETE", f"pods/{pod.job.id}", unchanged, harmless=(404, 409)))

    def _rehearse(self, path: str, manifest: Json, what: str) -> str:
        try:
            self._server.call("POST", path, manifest, {**STRICT, "dryRun": "All"})
        except OverQuotaError:
            return f"{what} can be created, once the quota has room"
        return f"{what} can be created"
