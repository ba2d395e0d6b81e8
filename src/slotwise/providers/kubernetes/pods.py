"""What a pod's status means."""

import math
from dataclasses import dataclass
from datetime import datetime

from slotwise.model.jobs import Ending, Job, JobState
from slotwise.providers.kubernetes.manifests import WORKER
from slotwise.providers.kubernetes.server import Json
from slotwise.providers.single_jobs import SOLD_OUT_SECONDS, described, last_lines

_PATIENCE_SECONDS = {
    "InvalidImageName": -math.inf,
    "ErrImageNeverPull": -math.inf,
    # It may only be waiting for its Secret.
    "CreateContainerConfigError": 60,
    "CreateContainerError": 60,
    # The kubelet pulls again after 10 s and doubles the pause, so this allows five tries.
    "ErrImagePull": 300,
    "ImagePullBackOff": 300,
    "RegistryUnavailable": 300,
}
"""How long after getting its node a pod may still wait for each of these reasons."""
DELETED = (Ending.PREEMPTED, "The pod was deleted from outside.")


@dataclass(frozen=True, slots=True)
class Pod:
    job: Job
    version: str
    spent: bool = False
    """The pod will do no more work, and nobody has deleted it yet."""
    sold_out: str = ""
    setback: str = ""
    """What keeps its container from starting, while that may still pass."""


def read_pod(pod: Json, now: float) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    name, version, deleted = metadata["name"], metadata["resourceVersion"], "deletionTimestamp" in metadata
    states = _container_states(pod)
    if status.get("phase") in ("Succeeded", "Failed"):
        return Pod(Job(name, JobState.ENDED, *_ending(pod)), version, spent=not deleted)
    obstacle = _obstacle(states)
    if obstacle and _seconds_on_node(pod, now) > _PATIENCE_SECONDS[obstacle["reason"]]:
        job = Job(name, JobState.ENDED, Ending.CANNOT_START, _words(obstacle))
        return Pod(job, version, spent=not deleted)
    # A sidecar keeps a pod running after its worker has exited.
    if deleted or "terminated" in states[0]:
        return Pod(Job(name, JobState.STOPPING, *_ending(pod)), version, spent=not deleted)
    # The status lags behind the node, so a pod that has a node may have started, whatever its phase.
    if pod["spec"].get("nodeName"):
        job = Job(name, JobState.RUNNING, detail=_words(obstacle or states[0].get("waiting", {})))
        return Pod(job, version, setback=_words(obstacle))
    why = _words(_condition(pod, "PodScheduled", "False"))
    held = why.startswith("Unschedulable") and now - _time(metadata["creationTimestamp"]) > SOLD_OUT_SECONDS
    return Pod(Job(name, JobState.PENDING, detail=why), version, sold_out=why if held else "")


def _container_states(pod: Json) -> list[Json]:
    """Returns the state of the worker's container, then those of the init containers."""
    status, name = pod.get("status", {}), pod["metadata"].get("annotations", {}).get(WORKER)
    worker: Json = next((each for each in status.get("containerStatuses", ()) if each["name"] == name), {})
    return [each.get("state", {}) for each in (worker, *status.get("initContainerStatuses", ()))]


def _obstacle(states: list[Json]) -> Json:
    if "running" in states[0]:
        return {}
    return next((s["waiting"] for s in states if s.get("waiting", {}).get("reason") in _PATIENCE_SECONDS), {})


def _seconds_on_node(pod: Json, now: float) -> float:
    """Returns how long the pod has had a node: since its creation, if its template names one."""
    bound = _condition(pod, "PodScheduled", "True").get("lastTransitionTime")
    return now - _time(bound or pod["metadata"]["creationTimestamp"])


def _time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _ending(pod: Json) -> tuple[Ending, str]:
    status = pod.get("status", {})
    worker, *before = (state.get("terminated", {}) for state in _container_states(pod))
    if status.get("reason") == "DeadlineExceeded":
        return Ending.EXPIRED, _words(status)
    if worker.get("reason") == "OOMKilled":
        return Ending.MEMORY, _exit("The worker", worker)
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return Ending.PREEMPTED, _words(status if status.get("reason") else disruption)
    if status.get("reason"):  # evicted, turned away by its node, or the node shut down
        return Ending.PREEMPTED, _words(status)
    if "deletionTimestamp" in pod["metadata"]:
        return DELETED
    if worker:
        never_ran = worker.get("reason") in ("StartError", "ContainerCannotRun")
        return Ending.CANNOT_START if never_ran else Ending.EXITED, _exit("The worker", worker)
    if failed := next((each for each in before if each.get("exitCode")), None):
        return Ending.CANNOT_START, _exit("An init container", failed)
    return Ending.EXITED, _words(status)


def _exit(who: str, terminated: Json) -> str:
    cause = f"{who} exited with status {terminated['exitCode']} ({terminated.get('reason', 'no reason')})."
    return described(cause, last_lines(terminated.get("message", "")))


def _condition(pod: Json, kind: str, value: str) -> Json:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, value)), {})


def _words(source: Json) -> str:
    return ": ".join(source[key] for key in ("reason", "message") if source.get(key))
