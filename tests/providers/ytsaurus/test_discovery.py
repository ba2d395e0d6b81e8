import pytest

from slotwise.providers.protocol import RefusedError, UnavailableError
from slotwise.providers.ytsaurus.discovery import Discovery
from slotwise.providers.ytsaurus.settings import YtsaurusSettings

BASE = "//home/spark"


def discovery(site, path=BASE):
    settings = YtsaurusSettings(kind="ytsaurus", proxy="127.0.0.1")
    return Discovery(settings, path, site.clock, site.proxy.transport)


def operation_of(site, *tasks, **spec):
    return site.cluster.start_operation(
        {"tasks": {name: {"command": "", "job_count": 1} for name in tasks}, **spec}
    )


@pytest.mark.parametrize(
    ("base", "typed"),
    [(BASE, BASE), (BASE, f"{BASE}/"), (BASE, f"{BASE}/discovery"), ("//a/discovery", "//a/discovery")],
)
def test_the_master_is_read_afresh_however_the_path_is_typed(site, base, typed):
    found = discovery(site, typed)
    site.cluster.publish(base, webui="[::1]:27002", conf={"spark.app.name": "é"})
    assert (found.master_uis(), found.spark_conf()) == (["http://[::1]:27002"], {"spark.app.name": "é"})
    site.cluster.cypress[f"{base}/discovery/master_jobs/1-2-3-4"] = {"webui_url": "http://127.0.0.1:8080/"}
    assert found.master_uis() == ["http://127.0.0.1:8080", "http://[::1]:27002"]


def test_an_empty_discovery_path_is_named(site):
    for read in (discovery(site).master_uis, discovery(site).spark_conf, site.provider(BASE).observe):
        with pytest.raises(UnavailableError, match=f"under {BASE}"):
            read()


def test_drivers_and_finished_operations_are_passed_over(site):
    finished = site.workers(1)
    site.cluster.finish(finished, "aborted")
    site.cluster.publish(BASE, children=[finished, operation_of(site, "drivers"), site.workers(3)])
    assert site.provider(BASE).observe().slots == 3
    assert not site.journal


def test_a_pool_at_zero_is_found_after_the_master_and_the_controller_restart(site):
    workers = site.workers(1)
    site.cluster.publish(BASE, children=[workers])
    site.provider(BASE).resize(0, list(workers.running), list)
    site.cluster.publish(BASE)
    site.provider(BASE).resize(2, [], list)
    assert len(workers.running) == 2


def test_workers_that_never_published_are_found_by_the_masters_alias(site):
    site.workers(0)
    site.cluster.publish(BASE, master=operation_of(site, "master", alias="*spark"))
    assert site.provider(BASE).observe().job_count == 8


def test_a_cluster_in_one_operation_is_refused(site):
    site.cluster.publish(BASE, master=operation_of(site, "master", "workers"))
    with pytest.raises(RefusedError, match="--enable-multi-operation-mode"):
        site.provider(BASE).observe()


def test_two_workers_operations_need_a_choice(site):
    site.cluster.publish(BASE, children=[site.workers(1), site.workers(2, alias="*more")])
    with pytest.raises(RefusedError, match="several"):
        site.provider(BASE).observe()
    assert site.provider(BASE, operation="*more").observe().slots == 2


@pytest.mark.parametrize(
    ("enabled", "period", "rival"),
    [
        ("true", None, True),
        ("True", "23h", True),
        ("true", "?", True),
        ("true", "1d", False),
        ("false", "1s", False),
    ],
)
def test_the_stock_autoscaler_is_a_rival_unless_it_sleeps(site, enabled, period, rival):
    conf = {"spark.autoscaler.enabled": enabled} | ({"spark.autoscaler.period": period} if period else {})
    site.cluster.publish(BASE, children=[site.workers(1)], conf=conf)
    assert ("--autoscaler-period 3650d" in site.provider(BASE).observe().rival) == rival


def test_the_rival_is_found_from_the_operation_alone_if_its_path_may_be_read(site):
    site.workers(1, task={"environment": {"SPARK_BASE_DISCOVERY_PATH": BASE}})
    site.cluster.publish(BASE, conf={"spark.autoscaler.enabled": "true"})
    assert BASE in site.provider().observe().rival
    site.proxy.fail("get", status=400, code=901, times=2)
    assert site.provider().observe().rival == ""
    with pytest.raises(RefusedError, match="needs to read the discovery path"):
        site.provider(BASE, operation="*spark_workers").observe()


@pytest.mark.parametrize("path", [BASE, None])
def test_one_slot_stays_until_the_launcher_has_seen_a_worker_and_not_after_a_wipe(site, path):
    site.cluster.capacity = 0
    workers = site.workers(None, task={"environment": {"SPARK_BASE_DISCOVERY_PATH": BASE}})
    master = operation_of(site, "master", alias="*spark")
    site.cluster.publish(BASE, master=master)
    for _restart in range(2):
        site.provider(path).resize(0, [], list)
        assert workers.user_slots == 1
        assert "spark-launch-yt" in site.provider(path).observe().keeps_one_slot
    site.cluster.announce(BASE, workers)
    site.provider(path).resize(0, [], list)
    site.cluster.publish(BASE, master=master)
    assert (workers.user_slots, site.provider(path).observe().keeps_one_slot) == (0, "")


def test_an_operation_that_spyt_did_not_launch_goes_to_zero_unpublished(site):
    workers = site.workers(1)
    site.cluster.publish(BASE)
    site.provider(BASE, operation="*spark_workers").resize(0, list(workers.running), list)
    assert workers.user_slots == 0


def test_the_executors_of_a_direct_submit_are_refused(site):
    executors = operation_of(site, "executor")
    with pytest.raises(RefusedError, match="its driver scales"):
        site.provider(operation=executors.id).resize(0, [], list)
    assert site.proxy.changes() == []
