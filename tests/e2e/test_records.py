import json
import os
import pty
import subprocess
import sys

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.project import SLOTWISE, until
from tests.standins.platform import platform
from tests.support import program, wait_until

POOL = """
[pools.small]
cpus = 1
memory = "1GB"
max_workers = {workers}
provider = {{ kind = "local" }}
"""


def configure(project, more="", workers=1):
    project.configure(POOL.format(workers=workers) + more)


def get(project, route, token="token", **query):
    url = json.loads((project.state / "owner.json").read_text())["local_url"]
    headers = {"Authorization": f"Bearer {(project.state / token).read_text().strip()}"}
    return httpx.get(url + route, headers=headers, params=query, trust_env=False)


def on_a_terminal(project, *arguments):
    screen, line = pty.openpty()
    subprocess.run(
        [SLOTWISE, *arguments], cwd=project.folder, env=project.environment, stdout=line, check=True
    )
    os.close(line)
    with os.fdopen(screen, "rb", 0) as file:
        return file.read(65536).decode()


def test_a_run_is_traced_audited_exported_and_replayed(project):
    configure(project)
    climbs = {
        "name": "climbs",
        "command": "[ $SLOTWISE_ATTEMPT = 2 ] || exit 137",
        "memory": ["64MB", "128MB"],
    }
    project.slotwise("run", project.tasks(climbs, {"command": "true"}))

    [record] = project.trace("climbs")
    assert record["resourceAllocation"]["memoryMiB"] == 128
    assert [attempt["cause"] for attempt in record["attempts"]] == ["memory", None]
    [worker] = project.trace("--workers")
    assert worker["requested"] <= worker["ready"] <= record["attempts"][0]["start"] <= worker["stopped"]
    assert on_a_terminal(project, "trace").split("\n")[1].split()[:4] == ["1", "climbs", "succeeded", "2"]

    found = project.json("audit", "--export", "events.jsonl")
    assert found["ok"] and not any(found["running"].values())
    lines = (project / "events.jsonl").read_text().splitlines(keepends=True)
    project.write("cut.jsonl", "".join(line for line in lines if '"2.1","event":"ended"' not in line))
    assert (
        "attempt 2.1 has `started` and no `ended`" in project.slotwise("audit", "cut.jsonl", status=1).stdout
    )
    assert "cannot be read" in project.slotwise("audit", "absent.jsonl", status=2).stderr


def test_a_killed_and_resumed_run_passes_with_its_gap_labelled(project):
    configure(project)
    file = project.tasks({"command": f"echo > started; {until('go')}"}, {"command": "true"})
    run = project.start("run", file)
    project.wait_for("started")
    wait_until(lambda: next(project.client().trace(1))["attempts"], "the attempt's record")
    run.kill()
    run.wait()
    assert [gap["entity"] for gap in project.json("audit")["gaps"]] == ["controller"]
    project.write("go", "")
    project.slotwise("run", file, "--resume")
    found = project.json("audit")
    assert found["counts"]["controller"]["crashed"] == 1 and found["counts"]["task"]["succeeded"] == 2


def test_the_service_and_its_store_give_the_same_records(project):
    configure(project)
    service = project.serve()
    tasks = {"command": until("go")}, {"name": "next", "command": "true", "memory": "auto"}
    project.slotwise("submit", project.tasks(*tasks))
    wait_until(lambda: next(project.client().trace(1))["attempts"], "the first task to start")

    live = project.trace()
    assert live[1]["attempts"] == [] and 0 < live[1]["resourceAllocation"]["memoryMiB"] <= 1024
    assert project.json("audit", "--export", "events.jsonl") == project.json("audit", "events.jsonl")
    assert 'no task "typo"' in project.slotwise("trace", "typo", status=2).stderr
    for route in ("/v1/trace", "/v1/trace/workers", "/v1/audit", "/v1/events"):
        assert (get(project, route).status_code, get(project, route, "read-token").status_code) == (200, 403)

    text = get(project, "/metrics", "read-token").text
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["slotwise_pool_busy_workers", "small"] == values["slotwise_tasks", "running"] == 1
    assert values["slotwise_waiting_tasks", "room"] == 1

    service.terminate()
    service.wait()
    assert project.trace() == live


def test_a_supervisor_traces_only_what_it_submitted(project):
    configure(project, workers=2)
    script = "import slotwise; client = slotwise.Client(); print(*(task['name'] for task in client.trace()))"
    command = f'{SLOTWISE} submit -- echo && {sys.executable} -c "{script}" > seen'
    project.slotwise("run", project.tasks({"command": "true"}, {"command": command, "supervisor": True}))
    assert (project / "seen").read_text() == "echo\n"


def test_records_outlast_an_endpoint_that_is_down_and_then_retention_takes_them(project):
    with platform() as endpoint:
        endpoint.answer = lambda body: 503
        configure(project, f'[records]\nkeep = "1s"\npush = {{ url = "{endpoint.url}" }}')
        project.slotwise("run", project.tasks({"command": "true"}, {"command": "true"}))
        endpoint.answer = lambda body: 200
        project.serve()
        wait_until(lambda: not list(project.client().trace()), "the batch to be deleted")
    assert [(task["task_id"], task["status"]) for task in endpoint.tasks] == [
        (1, "succeeded"),
        (2, "succeeded"),
    ]
    assert project.json("audit")["ok"]
