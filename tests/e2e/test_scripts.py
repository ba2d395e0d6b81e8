"""The controller with the `command` provider: its shipped examples, and machines that must not leak."""

import base64
import os
import signal
import tomllib

import pytest
import tomlkit

from tests.e2e.failed_starts import failed_start_round_trip
from tests.e2e.round_trips import attempts, configure, spark_round_trip
from tests.hosts import hosts
from tests.project import SLOTWISE, is_alive, until
from tests.script_examples import GRID_ENGINE, example, moto, sshd
from tests.spark_cluster import RealSpark
from tests.standins.machines import Machines
from tests.support import ROOT, program, wait_until


def example_pools(provider):
    pools = tomllib.loads((ROOT / "config/example.toml").read_text())["pools"]
    return {name: pool | {"provider": provider, "program": SLOTWISE} for name, pool in pools.items()}


def over_ssh(project):
    return project.slotwise("list", "ssh-hosts.txt", program="./ssh.sh").stdout.split()


def test_a_pipeline_with_a_larger_retry_goes_from_no_workers_and_back_over_ssh(project):
    with sshd(project, hosts=4) as provider:
        configure(project, **example_pools(provider))
        project.slotwise("config", "check", "--connect")
        project.slotwise("run", ROOT / "config/example-tasks.toml")
        assert attempts(project, "index") == [("small", "memory"), ("large", None)]
        assert all(worker["stopped"] for worker in project.trace("--workers"))
        assert over_ssh(project) == []


def test_a_spark_job_goes_from_no_workers_and_back_over_ssh(project, tmp_path):
    with sshd(project, hosts=3) as provider, RealSpark(tmp_path) as spark:
        spark_round_trip(project, spark, provider)
        wait_until(lambda: not over_ssh(project), "the hosts to be free")


def test_the_example_runs_on_grid_engine(project):
    program("qsub")
    provider = example("gridengine", project.folder)
    provider["start"] += ["-V", "-o", str(project.folder)]
    pool = {"memory": "200MB", "max_workers": 2, "provider": provider, "program": SLOTWISE}
    project.configure(tomlkit.dumps({"controller": {"period": 0.5, "url": "auto"}, "pools": {"batch": pool}}))
    project.environment |= {"SGE_ROOT": str(project / "grid"), "SGE_CELL": "default"}
    tasks = project.tasks({"command": f"echo $JOB_NAME > {project.folder}/job"})
    with hosts(project) as (host, *_):
        host.slotwise("-c", GRID_ENGINE, program="sh")
        host.slotwise("config", "check", "--connect")
        host.slotwise("run", tasks)
        assert host.slotwise(program="qstat") == ""
    assert [worker["job"] for worker in project.trace("--workers")] == (project / "job").read_text().split()


def test_the_example_asks_ec2_for_a_machine_and_ends_it_when_no_worker_comes(project):
    def states():
        found = ec2.get_paginator("describe_instances").paginate().search("Reservations[].Instances[]")
        return {machine["InstanceId"]: machine["State"]["Name"] for machine in found}

    with moto(project) as ec2:
        image = {"ImageId": "ami-12345678", "InstanceType": "m5.large"}
        ec2.create_launch_template(LaunchTemplateName="slotwise-worker", LaunchTemplateData=image)
        tags = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "slotwise-of-another"}]}]
        ec2.run_instances(MinCount=1, MaxCount=1, TagSpecifications=tags, **image)
        [other] = states()
        configure(project, vms={"provider": example("ec2", project.folder), "connect_timeout": 1})
        project.serve()
        project.slotwise("submit", project.tasks({"command": "true"}))
        [ours, *_] = wait_until(lambda: states().keys() - {other}, "a machine")
        data = ec2.describe_instance_attribute(InstanceId=ours, Attribute="userData")["UserData"]["Value"]
        assert b"exec slotwise worker" in base64.b64decode(data)
        wait_until(lambda: states()[ours] == "terminated", "the machine to be ended")
        assert states()[other] == "running"


@pytest.fixture
def machines(project):
    machines = Machines(project / "cloud")
    pool = {"provider": machines.settings(), "program": SLOTWISE, "connect_timeout": 10}
    configure(project, lease=10, vms=pool | {"max_workers": 1, "scaling": {"idle_timeout": 0}})
    return machines


@pytest.mark.parametrize("step", ["before-start", "after-start", "before-stop", "after-stop"])
def test_no_machine_leaks_after_kill_9_and_no_other_is_touched(project, machines, step):
    (machines.folder / "machines/slotwise-of-another").touch()
    service = project.serve()
    machines.fault(step, f'rm "$folder/{step}"; kill -9 {service.pid}')
    project.slotwise("submit", project.tasks({"command": "echo >> ran"}), status=None)
    assert service.wait(60) == -signal.SIGKILL
    project.serve()
    project.wait_for("ran")
    wait_until(lambda: machines.names() == ["slotwise-of-another"], "the machine to go")
    assert set(machines.calls("stop")) == set(machines.calls("start"))
    assert (len(machines.calls("start")), (project / "ran").read_text()) == (1, "\n")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGKILL], ids=["a spot notice", "a dead worker"])
def test_a_worker_that_goes_loses_its_task_without_failing_it_and_its_machine_is_stopped(
    project, machines, number
):
    project.serve()
    command = f"echo $$ >> pids; {until('go')}"
    project.slotwise("submit", project.tasks({"name": "work", "command": command, "retries": 0}))
    task, [first] = project.wait_for("pids"), machines.names()
    os.kill(machines.pid(first), number)
    wait_until(lambda: not is_alive(task), "the task to end")
    (project / "go").touch()
    wait_until(lambda: project.trace("work")[0]["status"] == "succeeded", "the second attempt")
    assert attempts(project, "work") == [("vms", "lost"), ("vms", None)]
    assert first in machines.calls("stop")


def test_a_failed_start_is_explained_without_the_workers_token(project):
    provider = Machines(project / "cloud").settings()
    failed_start_round_trip(project, provider, "brought up no worker", connect_timeout=5)
