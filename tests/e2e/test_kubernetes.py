"""The controller on a real API server, under the shipped rights, with a stand-in for the kubelet."""

import pytest

from tests.e2e.failed_starts import failed_start_round_trip
from tests.e2e.round_trips import attempts, configure, spark_round_trip
from tests.e2e.sold_out import long_queue_round_trip
from tests.kubernetes_cluster import kubernetes_cluster
from tests.project import SLOTWISE, until
from tests.spark_cluster import RealSpark
from tests.standins.kubelet import INVALID_IMAGE, MISSING_IMAGE, Kubelet
from tests.support import wait_until


class Namespace:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.name, kubeconfig = cluster.new_namespace()
        self.kubelet = Kubelet(cluster, self.name, folder)
        self.provider = {"kind": "kubernetes", "image": "slotwise", "kubeconfig": str(kubeconfig)}

    def pool(self, **keys):
        return {"program": [SLOTWISE], "provider": self.provider, "scaling": {"idle_timeout": 1}} | keys

    def pods(self):
        return self.cluster.call("GET", f"api/v1/namespaces/{self.name}/pods").json()["items"]


@pytest.fixture(scope="module")
def cluster():
    with kubernetes_cluster() as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster, tmp_path):
    namespace = Namespace(cluster, tmp_path)
    with namespace.kubelet:
        yield namespace


def test_agents_come_and_go_and_the_end_of_a_pod_reaches_its_task_as_the_cause(project, namespace):
    small, large = namespace.pool(memory="256MB", max_workers=2), namespace.pool(memory="1GB", price=9)
    configure(project, small=small, large=large)
    project.slotwise("config", "check", "--connect")
    assert namespace.pods() == []

    command = '[ "$SLOTWISE_ATTEMPT" = 2 ] || {{ echo "$SLOTWISE_JOB_ID" > {}; {}; }}'.format
    tasks = [
        {"name": name, "command": command(name, until("never")), "memory": ["200MB", "800MB"]}
        for name in ("killed", "evicted")
    ]
    run = project.start("run", project.tasks(*tasks))
    killed, evicted = (project.wait_for(name).strip() for name in ("killed", "evicted"))
    wait_until(lambda: project.client().status()["tasks"]["running"] == 2, "both starts to be reported")
    namespace.kubelet.kill_for_memory(killed)
    namespace.kubelet.evict(evicted)
    assert run.wait(120) == 0
    assert attempts(project, "killed") == [("small", "memory"), ("large", None)]
    assert [cause for _, cause in attempts(project, "evicted")] == ["lost", None]
    assert len({attempt["memory"] for attempt in project.trace("evicted")[0]["attempts"]}) == 1
    assert "OOMKilled" in run.log()
    assert "Evicted" in run.log()
    wait_until(lambda: not namespace.pods(), "the pods to go")


def test_unschedulable_pods_are_as_many_as_the_demand(project, namespace):
    namespace.kubelet.full = True
    long_queue_round_trip(
        project,
        namespace.pool(),
        lambda: [pod["metadata"]["name"] for pod in namespace.pods()],
        "Insufficient cpu",
    )


@pytest.mark.parametrize("image", [INVALID_IMAGE, MISSING_IMAGE])
def test_a_waiting_task_names_the_image_that_cannot_be_pulled_and_runs_once_that_is_put_right(
    project, namespace, image
):
    configure(project, main=namespace.pool(provider=namespace.provider | {"image": image}, connect_timeout=8))
    service = project.serve()
    project.slotwise("submit", "--", "true")
    wait_until(lambda: image in project.client().why(1), "the cause to be shown")
    assert ("cannot start yet" in service.log()) is (image == MISSING_IMAGE)
    project.configure((project / "slotwise.toml").read_text().replace(image, "slotwise"))
    assert project.client().wait(timeout=60)["succeeded"] == 1
    wait_until(lambda: not namespace.pods(), "the pods to go")


def test_a_spark_job_goes_from_no_pods_to_several_and_back(project, namespace, tmp_path):
    with RealSpark(tmp_path) as spark:
        spark_round_trip(project, spark, namespace.provider)
        wait_until(lambda: not namespace.pods(), "the pods to go")


def test_a_failed_start_is_explained_without_the_workers_token(project, namespace):
    failed_start_round_trip(project, namespace.provider)
