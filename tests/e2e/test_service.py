"""`slotwise serve`, through its commands, its client and its routes."""

import json
import os
import socket
import time
from datetime import timedelta

import httpx
import pytest

from slotwise import Client, DeniedError, InputError, Task, UnreachableError
from slotwise.parsing.limits import REQUEST_BYTES
from tests.project import is_alive, until
from tests.support import wait_until

CONFIGURATION = """
[controller]
period = "0.2s"
[pools.main]
cpus = 2
memory = "1GB"
"""


def task(project, command, **keys):
    return Task(command, workdir=str(project.folder), **keys)


def owner(project):
    return json.loads((project.state / "owner.json").read_text())


def http(project, token_file="token"):
    token = (project.state / token_file).read_text().strip()
    return httpx.Client(
        base_url=owner(project)["local_url"], headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )


def test_submit_wait_and_logs(served):
    batch = served.slotwise("submit", "--", "sh", "-c", "echo out; echo err >&2").stdout.strip()
    served.slotwise("wait", "--batch", batch)
    logs = served.slotwise("logs", "--batch", batch)
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
    assert "exited with status 1" in served.slotwise("submit", "--wait", "--", "false", status=1).stderr


def test_logs_follow_a_task_through_its_retry(served):
    command = f"echo try $SLOTWISE_ATTEMPT; {until('followed')}; [ $SLOTWISE_ATTEMPT = 2 ]"
    served.client().submit(task(served, command, name="followed", retries=1))
    follower = served.start("logs", "followed", "--follow")
    wait_until(lambda: "try 1" in follower.log())
    (served / "followed").touch()
    assert follower.wait() == 0
    assert "try 2" in follower.log()
    assert served.slotwise("logs", "followed", "--attempt", "1").stdout == "try 1\n"


def test_why_names_the_binding_reason_and_priority_reorders_what_waits(served):
    client = served.client()
    batch = client.submit(
        [
            task(served, until("open"), name="plug", cpus=2),
            task(served, "echo {n} >> order", name="next", cpus=2, each={"n": ["a", "b", "c"]}),
            task(served, "true", name="held", priority=0),
            task(served, "true", name="later", after=["plug"]),
        ]
    )
    wait_until(lambda: "`max_workers` (1)" in client.why("next:b"))
    assert "1 task like it ahead" in served.slotwise("why", "next:b").stdout
    assert "slotwise priority" in client.why("held")
    assert '("plug")' in client.why("later")
    assert "3 x next: waits for room" in served.slotwise("status").stdout
    with pytest.raises(TimeoutError):
        client.wait(batch=batch, timeout=0)

    served.slotwise("priority", "next:c", "5")
    served.slotwise("priority", "next:a", "-1")
    (served / "open").touch()
    client.wait("next:b")
    assert client.priority("held", "next", to=1) == 2
    assert client.wait(batch=batch)["succeeded"] == 6
    assert (served / "order").read_text().split() == ["c", "b", "a"]


def test_cancel_frees_the_room_only_when_the_whole_tree_is_gone(served):
    client = served.client()
    stubborn = "trap '' TERM; setsid sleep 600 & echo $! > daemon; sleep 600"
    batch = client.submit(
        [
            task(served, stubborn, name="stubborn", cpus=2),
            task(served, "! kill -0 $(cat daemon)", name="successor"),
            task(served, "true", name="dependent", after=["stubborn"]),
        ]
    )
    served.wait_for("daemon")
    served.slotwise("cancel", "stubborn")
    client.wait(batch=batch)
    assert [each["status"] for each in client.trace(batch=batch)] == ["cancelled", "succeeded", "skipped"]


def test_a_submission_is_all_or_nothing_and_safe_to_repeat(served):
    client = served.client()
    before = sum(client.status()["tasks"].values())
    with pytest.raises(InputError, match="has 1 GB"):
        client.submit([Task("true"), Task("true", memory="2GB")])
    assert client.submit(Task("true"), key="once") == client.submit(Task("true"), key="once")
    with pytest.raises(InputError, match="other tasks"):
        client.submit(Task("false"), key="once")
    assert sum(client.status()["tasks"].values()) == before + 1


def test_a_batch_larger_than_one_commit_arrives_whole_and_is_cancelled_whole(served):
    client = served.client()
    rows = {"n": list(range(4500))}
    batch = client.submit(
        [Task("true {n}", name="many", each=rows, priority=0), Task("true", after=["many"])]
    )
    assert client.cancel(batch=batch) == 4501
    counts = client.wait(batch=batch)
    assert (counts["cancelled"], sum(counts.values())) == (4501, 4501)


@pytest.mark.parametrize("command", ["why", "logs", "cancel", "wait"])
@pytest.mark.parametrize("what", [["999999"], ["9" * 30], ["no:such"], ["--batch", "999"]])
def test_a_task_that_does_not_exist_is_bad_input(served, command, what):
    assert "there is no task" in served.slotwise(command, *what, status=2).stderr


def test_every_route_but_health_needs_a_token_that_allows_it(served):
    with http(served) as full, http(served, "read-token") as reader, http(served, "agent-token") as agent:
        paths = full.get("/openapi.json").json()["paths"]
        assert {"/v1/batches", "/v1/cancel", "/v1/status"} <= paths.keys()
        for path, methods in paths.items():
            for method in methods:
                route, is_open = path.replace("{task}", "1"), path in ("/healthz", "/readyz")
                anyone = full.request(method, route, headers={"Authorization": "Bearer wrong"})
                assert anyone.status_code == (200 if is_open else 401), path
                assert agent.request(method, route).status_code == (200 if is_open else 403), path
                may_read = is_open or path in ("/", "/metrics", "/v1/status")
                assert reader.request(method, route).status_code == (200 if may_read else 403), path
    with pytest.raises(DeniedError):
        Client(owner(served)["local_url"], token="wrong").status()


def test_a_supervisors_token_serves_only_its_descendants_and_only_while_it_runs(served):
    client = served.client()
    client.submit(task(served, "true", name="stranger", priority=0))
    command = f"slotwise submit -- sleep 600 && echo $SLOTWISE_TOKEN > token; {until('never')}"
    batch = client.submit(task(served, command, name="boss", supervisor=True, cpus=0.5))
    boss = Client(owner(served)["local_url"], token=served.wait_for("token").strip())
    assert [each["name"] for each in boss.trace()] == ["sleep"]
    for other in ("stranger", "boss"):
        with pytest.raises(InputError, match="no task"):
            boss.cancel(other)
    with pytest.raises(DeniedError):
        boss.drain()
    assert client.cancel("boss", "stranger") == 3
    assert client.wait(batch=batch)["cancelled"] == 2
    with pytest.raises(DeniedError):
        boss.submit(Task("true"))


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"tasks": [{"command": 3}], "workdir": "/"}'],
    ids=range(6),
)
def test_a_malformed_request_gets_a_message(served, body):
    with http(served) as api:
        for route in ("/v1/batches", "/v1/cancel"):
            answer = api.post(route, content=body, headers={"Content-Type": "application/json"})
            assert answer.status_code in (400, 422)
            assert isinstance(answer.json()["detail"], str)


def test_a_request_past_the_limit_is_refused_before_it_is_read(served):
    with http(served) as api:
        assert api.post("/v1/cancel", content=iter([b" " * 2**20] * 2)).status_code == 413
        head = f"POST /v1/batches HTTP/1.1\r\nHost: x\r\nAuthorization: {api.headers['Authorization']}\r\n"
        with socket.create_connection((api.base_url.host, api.base_url.port)) as raw:
            raw.sendall(f"{head}Content-Length: {REQUEST_BYTES + 1}\r\n\r\n".encode())
            assert b" 413 " in raw.recv(100)


def test_a_drained_pool_finishes_its_tasks_and_starts_no_more_until_that_is_undone(served):
    client = served.client()
    client.submit(task(served, f"echo > draining; {until('drained')}", name="draining"))
    served.wait_for("draining")
    served.slotwise("drain", "main")
    client.submit(task(served, "true", name="afterwards"))
    (served / "drained").touch()
    assert client.wait("draining")["succeeded"] == 1
    wait_until(lambda: served.pool("main")["slots"] == 0 and "drain --undo" in client.why("afterwards"))
    served.slotwise("drain", "--undo")
    assert client.wait("afterwards")["succeeded"] == 1


def test_a_dead_agent_takes_its_tasks_tree_with_it_and_the_task_runs_again(served):
    # The first attempt's daemon holds the lock for as long as it lives.
    command = "exec 9> lock; flock -n 9 || exit 1; [ -e agent ] && exit 0; "
    command += "setsid sleep 600 & echo $PPID > agent; wait"
    client = served.client()
    batch = client.submit(task(served, command))
    os.kill(int(served.wait_for("agent")), 9)
    assert client.wait(batch=batch)["succeeded"] == 1
    assert [attempt["cause"] for attempt in next(client.trace(batch=batch))["attempts"]] == ["lost", None]


def test_what_was_acknowledged_survives_kill_9_and_a_waiting_supervisor_does_too(project):
    project.configure(CONFIGURATION)
    service = project.serve()
    project.write("child.txt", f"echo $$ > pid; {until('go')}; echo child >> log")
    batch = project.client().submit(
        [
            task(project, "slotwise submit child.txt --wait", supervisor=True),
            task(project, "echo held >> log", name="held", priority=0),
        ]
    )
    pid, url = project.wait_for("pid"), owner(project)["local_url"]
    service.kill()
    service.wait()
    (project / "go").touch()
    wait_until(lambda: not is_alive(pid))
    assert "not running" in project.slotwise("status").stdout
    assert "no service is running" in project.slotwise("submit", "--", "true", status=3).stderr

    project.serve()
    assert owner(project)["local_url"] == url
    project.slotwise("priority", "held", "1")
    assert project.client().wait(batch=batch)["succeeded"] == 3
    assert (project / "log").read_text().split() == ["child", "held"]
    assert {len(each["attempts"]) for each in project.trace()} == {1}


def test_another_host_uses_the_api_or_is_told_the_owner(project):
    project.configure(CONFIGURATION)
    project.serve()
    seen_from_elsewhere = project / "shared"
    seen_from_elsewhere.mkdir()
    (seen_from_elsewhere / "token").write_text((project.state / "token").read_text())
    announcement = seen_from_elsewhere / "owner.json"

    announcement.write_text(json.dumps(owner(project) | {"host": "login2", "pid": 77}))
    assert "process 77 on login2" in project.slotwise("status", "--state", "shared", status=3).stderr
    assert "process 77 on login2" in project.slotwise("serve", "--state", "shared", status=2).stderr

    announcement.write_text(
        json.dumps(owner(project) | {"host": "login2", "url": owner(project)["local_url"]})
    )
    project.slotwise("--state", "shared", "submit", "--wait", "--", "true")
    assert not (seen_from_elsewhere / "state.db").exists()

    os.utime(announcement, (0, time.time() - 120))
    with pytest.raises(UnreachableError, match="no service"):
        Client(state=seen_from_elsewhere)
    project.slotwise("run", project.tasks({"command": "true"}), "--state", "shared")


def test_a_dry_run_takes_no_tasks_and_keeps_out_of_a_live_folder(project):
    project.slotwise("run", project.tasks({"command": "true"}))
    assert "its own" in project.slotwise("serve", "--dry-run", "--state", ".slotwise", status=2).stderr
    project.serve("--dry-run")
    assert (
        "dry run" in project.slotwise("submit", "--state", ".slotwise-dry-run", "--", "true", status=2).stderr
    )


def test_a_task_takes_paths_ranges_and_tuples_and_submit_gives_the_ids(served):
    client, program = served.client(), served.write("a program", "#!/bin/sh\necho $N\n")
    program.chmod(0o755)
    _, cursor = client.ended(after="now")
    keys = {"env": {"N": "{n}"}, "memory": ("64MB", "128MB"), "time": timedelta(minutes=1), "inputs": program}
    batch = client.submit(Task(program, each={"n": range(3)}, workdir=served.folder, **keys))
    ended = []
    while len(ended) < 3:
        some, cursor = client.ended(batch=batch, after=cursor, timeout=30)
        ended += [task["task_id"] for task in some]
    assert sorted(ended) == list(batch.tasks)
    assert [client.logs(id) for id in batch.tasks] == ["0\n", "1\n", "2\n"]
    assert client.ended(batch=batch, after=cursor)[0] == []


@pytest.mark.parametrize("value", [{1, 2}, iter("ab"), object(), b"x", range(10**30), float("nan")])
def test_a_task_refuses_what_it_cannot_take(value):
    with pytest.raises(InputError, match="`each`"):
        Task("true", each={"n": value})


def test_wait_tells_of_a_failure_that_retention_deleted_meanwhile(project):
    project.configure(CONFIGURATION + '[records]\nkeep = "1s"')
    project.serve()
    client = project.client()
    client.submit(task(project, until("go")))
    client.submit(task(project, f"{until('fail')}; false"))
    waiter = project.start("wait")
    wait_until(lambda: "0/2 done" in waiter.log(), "the wait to begin")
    (project / "fail").touch()
    wait_until(lambda: sum(client.status()["tasks"].values()) == 1, "retention")
    (project / "go").touch()
    assert waiter.wait() == 1
    assert "1 succeeded, 1 failed" in waiter.log()


def test_status_shows_a_running_dry_run_rather_than_an_old_folder(project):
    project.slotwise("run", project.tasks({"command": "true"}))
    service = project.serve("--dry-run")
    assert project.json("status")["dry_run"]
    service.terminate()
    service.wait()
    assert project.json("status")["tasks"]["succeeded"] == 1
