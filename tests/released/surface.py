"""Lists all that a program can rely on, a name a line: `python -m tests.released.surface > surface.txt`.

Run at each release. Lines are only ever added to surface.txt.
"""

import inspect
import json
import re
import sys
import tempfile
from contextlib import closing, redirect_stdout
from pathlib import Path

import httpx
import typer

import slotwise
from slotwise.cli import app
from tests.project import Project
from tests.support import wait_until

_BY_JOB = "kept", "kept_codes", "stop_codes", "workers_by_job"


def surface(project):
    project.configure("[pools.local]\n")
    project.serve()
    url = json.loads((project.state / "owner.json").read_text())["local_url"]
    headers = {"Authorization": f"Bearer {(project.state / 'token').read_text().strip()}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False) as service:
        api, metrics = service.get("/openapi.json").json(), service.get("/metrics").text
    submission = api["paths"]["/v1/batches"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    task = project.tasks({"command": "true"})
    project.slotwise("submit", "--wait", task)
    # A pool shows a change only for a tick, unless that has failed or is only planned.
    project.configure("[pools.local]\nmode = 'observe'\nmin_workers = 2\nmax_workers = 2\n")
    wait_until(lambda: (pool := project.pool("local"))["observing"] and pool["change"], "a planned change")
    return {
        *_commands(typer.main.get_command(app), "command"),
        *_keys(project.json("config", "schema"), "setting"),
        *_keys(submission, "submission"),
        *_routes(api["paths"]),
        *(f"metric {name}" for name in re.findall(r"^# TYPE (slotwise_\w+)", metrics, re.MULTILINE)),
        *_python(),
        *_fields(project.trace()[0], "json trace"),
        *_fields(project.json("why", "1"), "json why"),
        *_fields(project.json("plan"), "json plan"),
        *_fields(project.json("status"), "json status"),
        *_fields(project.json("audit"), "json audit"),
    }


def _commands(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in parameter.opts + parameter.secondary_opts if flag[0] == "-")
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _keys(schema, path, root=None):
    root = root or schema
    if reference := schema.get("$ref"):
        yield from _keys(root["$defs"][reference.rpartition("/")[2]], path, root)
    for name, inner in schema.get("properties", {}).items():
        yield f"{path} {name}"
        yield from _keys(inner, f"{path} {name}", root)
    parts = [schema.get("items"), schema.get("additionalProperties")]
    parts += [
        *schema.get("patternProperties", {}).values(),
        *schema.get("anyOf", ()),
        *schema.get("oneOf", ()),
    ]
    for inner in parts:
        if isinstance(inner, dict):
            yield from _keys(inner, path, root)


def _routes(paths):
    for path, methods in paths.items():
        for method, route in methods.items():
            yield f"route {method} {path}"
            yield from (f"route {method} {path} {each['name']}" for each in route.get("parameters", ()))


def _python():
    for name in slotwise.__all__:
        yield f"python {name}"
        for member, value in vars(getattr(slotwise, name)).items():
            if inspect.isfunction(value) and (member == "__init__" or not member.startswith("_")):
                for place, parameter in enumerate(inspect.signature(value).parameters.values()):
                    position = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
                    yield f"python {name}.{member} {parameter.name}{position}"


def _fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, path)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path} {name}"
            yield from () if name in _BY_JOB else _fields(inner, f"{path} {name}")


if __name__ == "__main__":
    with (
        redirect_stdout(sys.stderr),
        tempfile.TemporaryDirectory() as folder,
        closing(Project(Path(folder))) as project,
    ):
        names = surface(project)
    print(*sorted(names), sep="\n")
