"""Previews, reloads, and what the controller leaves alone, against the stand-ins for YTsaurus and Spark."""

import re
import time
from itertools import pairwise

import pytest

from tests.standins.spyt import DISCOVERY_PATH, spyt_cluster
from tests.support import wait_until

ASLEEP = {"spark.autoscaler.enabled": "true", "spark.autoscaler.period": "3650d"}


@pytest.fixture
def spyt(tmp_path):
    with spyt_cluster(tmp_path) as spyt:
        yield spyt


def after_ticks(project, count=3, state=None):
    """The pool's status once it has been read that many more times."""
    seen = set()

    def counted():
        pool = project.pool("spark", state)
        seen.add(pool["last_good_tick"])
        return len(seen) > count and pool

    return wait_until(counted, "more ticks")


def test_every_kind_of_dry_run_changes_nothing_and_plans_what_the_live_tick_then_does(project, spyt):
    first, busy, driver, last = spyt.launch(slots=4)
    spyt.occupy(busy)
    spyt.master.add_driver(driver)
    project.configure(spyt.configuration())
    (plan,) = project.json("plan")["pools"]
    assert (plan["slots"], plan["target"], set(plan["stop"])) == (4, 2, {first.job, last.job})
    assert plan["kept"] == {busy.job: "busy", driver.job: "runs a driver"}
    assert f"would keep spark-3 (job {driver.job}): runs a driver" in project.slotwise("plan").stdout
    assert "user_slots 4" in project.slotwise("config", "check", "--connect").stdout

    dry = project.serve("--dry-run", "--state", "dry")
    seen = after_ticks(project, state=project / "dry")
    assert (seen["target"], seen["kept"]) == (2, plan["kept"])
    assert dry.log().count("would resize") == 1

    project.configure(spyt.configuration("observe"))
    project.serve()
    assert after_ticks(project)["target"] == 2
    assert "only planned: would release 2 workers" in project.slotwise("status").stdout
    assert spyt.yt.proxy.writes() == []

    project.configure(spyt.configuration("active"))
    wait_until(lambda: "resume_operation" in spyt.yt.proxy.changes(), "the shrink")
    aborted = {call.parameters["job_id"] for call in spyt.yt.proxy.calls if call.command == "abort_job"}
    assert (aborted, spyt.operation.user_slots) == (set(plan["stop"]), 2)


def test_a_reload_keeps_the_old_settings_if_the_new_are_bad_and_leaves_a_removed_pool_as_it_is(project, spyt):
    spyt.launch(slots=0)
    project.configure(spyt.configuration())
    service = project.serve()
    project.configure(spyt.configuration("activ"))
    wait_until(lambda: "keeping the old configuration" in service.log(), "the refusal")
    assert "pools.spark.mode" in project.json("status")["rejected_configuration"]
    assert "rejected its changed configuration" in project.slotwise("status").stdout
    project.write("good.toml", spyt.configuration())
    assert "rejected its changed configuration" in project.slotwise("plan", "-c", "good.toml").stdout
    spyt.master.add_application(max_cores=3, executor_cores=1)
    wait_until(lambda: len(spyt.workers) == 3, "the old settings to act")

    project.configure("[pools.other]\nperiod = 0.2\n")
    wait_until(lambda: "configuration reloaded" in service.log(), "the reload")
    spyt.master.applications.clear()
    since = time.time()
    wait_until(lambda: (project.pool("other")["last_good_tick"] or 0) > since + 1, "more ticks")
    status = project.slotwise("status").stdout
    assert ("rejected" in status, "update-op-parameters" in status) == (False, True)
    assert [pool["name"] for pool in project.client().status()["pools"]] == ["other"]
    assert (spyt.yt.proxy.changes(), len(spyt.workers)) == (["update_operation_parameters"], 3)


def test_the_commands_tell_of_a_refused_change_and_of_the_worker_that_must_stay(project, spyt):
    spyt.launch(slots=3, enable_limiting_ancestor_check=None)
    spyt.yt.proxy.fail("abort_job", status=400, code=901, times=10_000)
    project.configure(spyt.configuration())
    service = project.serve()
    after_ticks(project)
    status, plan = project.slotwise("status").stdout, project.slotwise("plan").stdout
    check = project.slotwise("config", "check", "--connect").stdout
    assert "failed: releasing 2 workers" in status
    for text in status, plan:
        assert re.search(r"its last \d+ changes failed: .*abort_job", text)
    for text in status, plan, check:
        assert "enable_limiting_ancestor_check=%false" in text
    assert (service.log().count("resizing"), service.log().count("resize failed")) == (1, 1)


def left_alone(project, spyt):
    """What `plan` says, once the live controller has been seen to change nothing."""
    project.configure(spyt.configuration())
    project.serve()
    after_ticks(project)
    assert spyt.yt.proxy.changes() == []
    return project.slotwise("plan").stdout


def test_workers_with_no_job_ids_are_only_observed(project, spyt):
    for worker in spyt.launch(slots=2):
        worker.job = None
    assert "--enable-multi-operation-mode" in left_alone(project, spyt)


def test_a_cluster_with_the_stock_autoscaler_at_work_is_only_observed(project, spyt):
    spyt.launch(slots=2, conf=ASLEEP | {"spark.autoscaler.period": "5s"})
    assert "--autoscaler-period 3650d" in left_alone(project, spyt)


def test_someone_elses_suspension_is_left_until_they_end_it(project, spyt):
    spyt.launch(slots=2)
    spyt.yt.cluster.suspend(spyt.operation, "maintenance")
    assert "once they resume it" in left_alone(project, spyt)
    spyt.yt.cluster.resume(spyt.operation)
    wait_until(lambda: spyt.operation.user_slots == 0, "the shrink")


def test_the_worker_of_another_operations_job_is_left_alone(project, spyt):
    spyt.occupy(*spyt.launch(slots=1))
    stranger = spyt.yt.cluster.start_workers(slots=1, alias="*other")
    assert "not matched to a job of this pool" in left_alone(project, spyt)
    assert len(stranger.running) == 1


def test_an_imported_pool_plans_by_the_stock_rule(project, spyt):
    spyt.launch(slots=4, conf=ASLEEP | {"spark.autoscaler.slots_decrement_step": "2"})
    project.configure(
        project.slotwise("config", "import-spyt", DISCOVERY_PATH, "--proxy", spyt.yt.url).stdout
    )
    (plan,) = project.json("plan")["pools"]
    assert (plan["slots"], plan["target"], len(plan["stop"])) == (4, 2, 2)
    assert "observe" in plan["observing"]


def test_the_spyt_policy_takes_one_step_a_period(project, spyt):
    spyt.launch(slots=0, conf=ASLEEP)
    steps = []
    spyt.yt.proxy.after(
        "update_operation_parameters", lambda: steps.append((time.monotonic(), spyt.operation.user_slots)), 9
    )
    spyt.master.add_application(max_cores=8, executor_cores=1)
    project.configure(spyt.configuration(scaling='policy = "spyt", min_free_workers = 3', period="3s"))
    project.serve()
    wait_until(lambda: len(steps) == 3, "three steps")
    assert [slots for _, slots in steps] == [1, 2, 3]
    # A tick that was brought forward would come a second after the last.
    assert max(later - earlier for (earlier, _), (later, _) in pairwise(steps)) > 2


@pytest.mark.parametrize("what", ["master", "proxy"])
def test_an_outage_is_named_changes_nothing_and_is_recovered_from(project, spyt, what):
    app = spyt.occupy(*spyt.launch(slots=2))
    project.configure(spyt.configuration())
    service = project.serve()
    after_ticks(project, 1)
    part, switch, address = {
        "master": (spyt.master, "outage", spyt.master.ui),
        "proxy": (spyt.yt.proxy, "down", spyt.yt.url),
    }[what]
    setattr(part, switch, True)
    assert address in wait_until(lambda: project.pool("spark")["stale"], "a stale reading")
    spyt.master.end_application(app)
    assert address in project.slotwise("plan", status=3).stderr
    assert address in project.slotwise("config", "check", "--connect", status=3).stderr
    status = project.slotwise("status").stdout
    assert re.search(r"stale: its last good reading is \d.* old", status)
    assert spyt.yt.proxy.changes() == []

    setattr(part, switch, False)
    wait_until(lambda: spyt.operation.user_slots == 0, "the shrink")
    assert service.log().count("can be read again") == 1


def test_two_operations_on_one_master_each_get_the_work_that_fits_and_lose_only_their_own_workers(
    project, spyt
):
    operations = {
        name: spyt.yt.cluster.start_workers(slots=0, alias=f"*{name}") for name in ("small", "large")
    }
    project.configure(
        "".join(
            f"""
            [pools.{name}]
            period = 0.2
            cpus = {cpus}
            price = {cpus * cpus}
            max_workers = 2
            provider = {{ kind = "ytsaurus", proxy = "{spyt.yt.url}", operation = "*{name}" }}
            spark = {{ master_ui = "{spyt.master.ui}" }}
            scaling = {{ idle_timeout = 0 }}
            """
            for name, cpus in (("small", 1), ("large", 4))
        )
    )
    narrow = spyt.master.add_application(max_cores=1, executor_cores=1)
    wide = spyt.master.add_application(max_cores=4, executor_cores=4)

    def add_worker(job):
        cores, app = (4, wide) if job.operation is operations["large"] else (1, narrow)
        spyt.workers[job.id] = worker = spyt.master.add_worker(job.id, cores=cores)
        spyt.master.run_executor(app, worker)

    spyt.start = add_worker
    project.serve()
    wait_until(lambda: all(operation.running for operation in operations.values()), "a job in each")
    spyt.master.end_application(wide)
    wait_until(lambda: operations["large"].user_slots == 0, "the large worker to go")
    assert (len(spyt.yt.cluster.jobs), len(operations["small"].running)) == (2, 1)
