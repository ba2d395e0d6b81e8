"""What a pod's status means."""

from dataclasses import dataclass
from datetime import datetime

from slotwise.model.jobs import Ending, Job, JobState
from slotwise.providers.kubernetes.manifests import WORKER
from slotwise.providers.kubernetes.server import Json
from slotwise.providers.single_jobs import SOLD_OUT_SECONDS, described, last_lines

_NO_IMAGE = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_NO_CONTAINER = {"CreateContainerConfigError", "CreateContainerError"}
PATIENCE_SECONDS = 60
"""For a container that cannot be created. It may only be waiting for its Secret."""
DELETED = (Ending.PREEMPTED, "The pod was deleted from outside.")


@dataclass(frozen=True, slots=True)
class Pod:
    job: Job
    version: str
    spent: bool = False
    """It will do no more work, and nobody has deleted it yet."""
    sold_out: str = ""


def read_pod(pod: Json, now: float) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    name, version, deleted = metadata["name"], metadata["resourceVersion"], "deletionTimestamp" in metadata
    age = now - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
    states = _container_states(pod)
    if status.get("phase") in ("Succeeded", "Failed"):
        return Pod(Job(name, JobState.ENDED, *_ending(pod)), version, spent=not deleted)
    if "running" not in states[0] and (problem := _obstacle(states, age)):
        return Pod(Job(name, JobState.ENDED, Ending.CANNOT_START, problem), version, spent=not deleted)
    # A sidecar keeps a pod running after its worker has exited.
    if deleted or "terminated" in states[0]:
        return Pod(Job(name, JobState.STOPPING, *_ending(pod)), version, spent=not deleted)
    # The status lags behind the node, so a pod that has a node may have started, whatever its phase.
    if pod["spec"].get("nodeName"):
        return Pod(Job(name, JobState.RUNNING, detail=_words(states[0].get("waiting", {}))), version)
    why = _words(_condition(pod, "PodScheduled", "False"))
    held = why.startswith("Unschedulable") and age > SOLD_OUT_SECONDS
    return Pod(Job(name, JobState.PENDING, detail=why), version, sold_out=why if held else "")


def _container_states(pod: Json) -> list[Json]:
    """The worker's, then those of the init containers that come before it."""
    status, name = pod.get("status", {}), pod["metadata"].get("annotations", {}).get(WORKER)
    worker: Json = next((each for each in status.get("containerStatuses", ()) if each["name"] == name), {})
    return [each.get("state", {}) for each in (worker, *status.get("initContainerStatuses", ()))]


def _obstacle(states: list[Json], age: float) -> str:
    fatal = _NO_IMAGE | _NO_CONTAINER if age > PATIENCE_SECONDS else _NO_IMAGE
    return next((_words(s["waiting"]) for s in states if s.get("waiting", {}).get("reason") in fatal), "")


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
