"""The stand-in is itself held to the official client, and to how a real scheduler behaves."""

import pytest

from tests.standins.ytsaurus import Server
from tests.support import wait_until

wrapper = pytest.importorskip("yt.wrapper", reason="needs ytsaurus-client")


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, token="test-token", counter_lag=0.05, abort_delay=0) as server:
        yield server


def client_of(server, token="test-token", **config):
    return wrapper.YtClient(server.url, token, config={"api_version": "v4", **config})


def limit(client, operation, slots, tree="default"):
    options = {tree: {"resource_limits": {"user_slots": slots}}}
    client.update_operation_parameters(operation, {"scheduling_options_per_pool_tree": options})


def running(client, operation):
    return [job["id"] for job in client.list_jobs(operation, job_state="running")["jobs"]]


@pytest.mark.parametrize(
    "config", [{}, {"structured_data_format": "json", "proxy": {"header_format": "json"}}]
)
def test_the_official_client_takes_an_operation_through_its_life(server, config):
    client = client_of(server, **config)
    task = {"command": "echo $YT_JOB_ID $YT_SECURE_VAULT_KEY; sleep 600", "job_count": 2}
    spec = wrapper.VanillaSpecBuilder().task("workers", task).secure_vault({"KEY": "k"}).spec({"alias": "*w"})
    operation = client.run_operation(spec, sync=False).id
    assert client.get_operation(operation_alias="*w", attributes=["id"], include_runtime=True) == {
        "id": operation
    }
    first, second = running(client, operation)
    assert wait_until(lambda: server.runner.output(first)) == f"{first} k\n"

    client.suspend_operation(operation, reason="lunch")
    client.abort_job(first)
    found = client.get_operation(operation, attributes=["state", "suspended", "alerts"])
    assert (found["state"], found["suspended"], "lunch" in str(found["alerts"])) == ("running", True, True)
    assert (running(client, operation), client.get_job(operation, first)["state"]) == ([second], "aborted")
    client.resume_operation(operation)
    _, third = running(client, operation)
    assert (third != first, client.get_job(operation, third)["job_cookie"]) == (True, 0)

    client.patch_operation_spec(operation, [{"path": "/tasks/workers/job_count", "value": 3}])
    wait_until(lambda: client.get_operation(operation)["brief_progress"].get("jobs", {}).get("running") == 3)
    assert client.get_operation(operation)["spec"]["tasks"]["workers"]["job_count"] == 2
    client.abort_operation(operation)
    assert (client.get_operation_state(operation).name, server.runner.processes) == ("aborted", {})


@pytest.mark.parametrize("preempts", [True, False])
def test_a_lowered_limit_preempts_the_newest_jobs_or_none(server, preempts):
    server.cluster.preempts = preempts
    client, operation = client_of(server), server.cluster.start_workers(slots=3).id
    jobs = running(client, operation)
    limit(client, operation, 0, tree="physical")
    assert running(client, operation) == jobs
    limit(client, operation, 1)
    assert running(client, operation) == (jobs[:1] if preempts else jobs)


def test_the_official_client_reads_cypress_and_understands_the_errors(server):
    client, operation = client_of(server), server.cluster.start_workers(slots=0)
    server.cluster.publish("//a", children=[operation], conf={"k": "v"})
    assert list(map(str, client.list("//a/discovery/children_operations"))) == [operation.id]
    server.proxy.fail("get", status=400, code=901)
    for call, code in [
        (lambda: client.get("//a"), 901),
        (lambda: client.get("//b"), 500),
        (lambda: client.resume_operation(operation.id), 201),
        (lambda: client.abort_job("1-2-3-4"), 203),
        (lambda: client.get_job(operation.id, "1-2-3-4"), 1916),
        (lambda: client.get_operation("1-2-3-4"), 1915),
    ]:
        with pytest.raises(wrapper.YtResponseError) as raised:
            call()
        assert raised.value.contains_code(code)
    assert (client.get("//a/discovery/conf"), client.exists("//b")) == ({"spark_conf": {"k": "v"}}, False)
    with pytest.raises(wrapper.errors.YtTokenError):
        client_of(server, token="wrong").get("//a")


@pytest.mark.parametrize(("command", "state"), [("exit 0", "completed"), ("exit 1", "failed")])
def test_an_operation_ends_with_its_jobs(server, command, state):
    spec = {"max_failed_job_count": 2, "tasks": {"a": {"command": command, "job_count": 1}}}
    operation = server.cluster.start_operation(spec)
    wait_until(lambda: operation.state == state)
    assert len(server.cluster.jobs) == (2 if state == "failed" else 1)


def test_counters_lag_and_one_abort_ruins_a_fragile_operation(site):
    fragile, gang = (
        site.workers(2, fail_on_job_restart=True),
        site.workers(2, alias="*g", task={"gang_options": {}}),
    )
    before = set(gang.running)
    for operation in (fragile, gang):
        site.cluster.abort_job(next(iter(operation.running.values())))
    site.clock.sleep(3)
    site.cluster.tick()
    assert (fragile.state, site.cluster.lagging_counters(fragile)["running"]) == ("failed", 2)
    site.settle()
    assert (len(gang.running), before & gang.running.keys()) == (2, set())
