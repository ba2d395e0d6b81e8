"""A worker's pod and Secret, from the user's template and a launch."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import yaml

from slotwise.model.errors import InputError
from slotwise.model.jobs import Launch
from slotwise.model.resources import Resources
from slotwise.model.units import MB
from slotwise.parsing.text import read_text
from slotwise.providers.kubernetes.server import Json
from slotwise.providers.kubernetes.settings import KubernetesSettings
from slotwise.providers.protocol import RefusedError
from slotwise.providers.single_jobs import JOB_ID

WORKER = "slotwise/container"
"""The annotation that names the worker's container, since a webhook may put a sidecar before it."""


def pod_manifest(settings: KubernetesSettings, launch: Launch, name: str, labels: Mapping[str, str]) -> Json:
    template = _read_template(settings.template) if settings.template else {}
    try:
        metadata, spec = template.get("metadata") or {}, template.get("spec") or {}
        first, *sidecars = spec.get("containers") or [{}]
        worker = _worker(first, settings, launch, name)
        metadata = {
            "name": name,
            "labels": {**(metadata.get("labels") or {}), **labels},
            "annotations": {**(metadata.get("annotations") or {}), WORKER: worker["name"]},
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise RefusedError(f"{settings.template} is not laid out as a Pod. See config/pod.yaml.") from error
    if not worker.get("image"):
        raise RefusedError(f"{settings.template}: the first container has no image. Add one, or set `image`.")
    defaults = {"enableServiceLinks": False, "automountServiceAccountToken": "serviceAccountName" in spec}
    spec = {**defaults, **spec, "containers": [worker, *sidecars], "restartPolicy": "Never"}
    if launch.size.time is not None:
        spec["activeDeadlineSeconds"] = math.ceil(launch.size.time)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def secret_manifest(pod: Json, secrets: Mapping[str, str]) -> Json:
    """Returns a Secret that the pod owns. It goes with the pod, so we need no right to delete any."""
    name, uid, labels = (pod["metadata"][key] for key in ("name", "uid", "labels"))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": dict(secrets)}


def _worker(container: Json, settings: KubernetesSettings, launch: Launch, pod: str) -> Json:
    plain = {**launch.environment, JOB_ID: pod}
    ours = [
        *({"name": key, "value": _literal(value)} for key, value in plain.items()),
        *({"name": key, "valueFrom": {"secretKeyRef": {"name": pod, "key": key}}} for key in launch.secrets),
    ]
    theirs = [entry for entry in container.get("env") or () if entry["name"] not in {*plain, *launch.secrets}]
    return {
        "name": "worker",
        # Puts a failed worker's last lines in the pod's status, so we need no right to read logs.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **container,
        "image": settings.image or container.get("image"),
        "command": [_literal(word) for word in launch.command],
        "args": [],
        "env": [*ours, *theirs],
        "resources": _resources(container.get("resources") or {}, launch.size, settings.gpu_resource),
    }


def _resources(given: Json, size: Resources, gpu_resource: str) -> Json:
    limits = {}
    if size.memory is not None:
        limits["memory"] = str(size.memory)
    if size.gpus:
        limits[gpu_resource] = str(size.gpus)
    return {
        **given,
        "requests": {**(given.get("requests") or {}), **limits, "cpu": f"{size.millicpus}m"},
        "limits": {**(given.get("limits") or {}), **limits},
    }


def _literal(text: str) -> str:
    """Escapes `$`, because the kubelet expands $(NAME) and $$ in commands and variables."""
    return text.replace("$", "$$")


def _read_template(path: Path) -> Json:
    try:
        documents = [document for document in yaml.safe_load_all(read_text(path, MB)) if document]
        # YAML reads a bare date as a date, which JSON does not have.
        documents = json.loads(json.dumps(documents, default=str))
    except InputError as error:
        raise RefusedError(str(error)) from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RefusedError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise RefusedError(f"{path}: not valid YAML: {error}.") from None
    match documents:
        case [{"spec": dict()} as pod] if pod.get("kind", "Pod") == "Pod":
            return dict(pod)
    raise RefusedError(f"{path} must hold one Pod, with its `spec`. See config/pod.yaml.")
