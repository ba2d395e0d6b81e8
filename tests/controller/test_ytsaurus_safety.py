"""What keeps a real operation alive and its own, and what the user is told when it refuses."""

import re
import shlex
import socket
from dataclasses import replace

import pytest

from slotwise.config.settings import Settings
from slotwise.controller import operator
from slotwise.controller.controller import Controller
from slotwise.model.overrides import Action, Override
from slotwise.model.status import ChangeOutcome
from slotwise.providers.ytsaurus.discovery import Discovery
from slotwise.providers.ytsaurus.provider import YtsaurusProvider
from slotwise.records.metrics import exposition
from slotwise.records.page import report_page
from slotwise.store.database import Store
from slotwise.workloads.spark.cluster import SparkCluster
from tests.standins.spark_master import SparkMaster
from tests.standins.spyt import DISCOVERY_PATH, Spyt
from tests.standins.ytsaurus_cluster import TOO_SMALL, Cluster, YtError
from tests.standins.ytsaurus_proxy import Proxy
from tests.support import VirtualClock

PERIOD = 10
PAST_THE_DEADLINE = 400
UNFLAGGED = {"enable_limiting_ancestor_check": None}


class Yt:
    def __init__(self, folder):
        self.folder, self.clock = folder, VirtualClock()
        self.cluster = Cluster(self.clock, counter_lag=0, abort_delay=0)
        self.proxy = Proxy(self.cluster)
        self.controllers = []

    def controller(self, store=None, **settings):
        def provider(pool, context):
            path = pool.spark and pool.spark.discovery_path
            return YtsaurusProvider(pool.provider, context, path, self.proxy.transport)

        def cluster(pool, clock):
            return SparkCluster(
                Discovery(pool.provider, DISCOVERY_PATH, clock, self.proxy.transport).master_uis, clock
            )

        store = store or Store.in_memory()
        controller = Controller(store, self.clock, self.folder, providers=provider, clusters=cluster)
        controller.start(self.settings(**settings))
        self.controllers.append(controller)
        return controller

    def settings(self, controller=None, **pool):
        defaults = {
            "memory": "1GB",
            "max_workers": 8,
            "period": PERIOD,
            "provider": {"kind": "ytsaurus", "proxy": "127.0.0.1", "retry_for": 0},
            "spark": {"discovery_path": DISCOVERY_PATH},
            "scaling": {"idle_timeout": 0},
        }
        return Settings.model_validate({"controller": controller or {}, "pools": {"spark": defaults | pool}})

    def run(self, seconds):
        for _ in range(seconds // PERIOD):
            self.clock.sleep(PERIOD)
            self.cluster.tick()
            for controller in self.controllers:
                controller.tick("spark")


@pytest.fixture
def yt(tmp_path):
    return Yt(tmp_path)


@pytest.fixture
def spyt(yt):
    with SparkMaster() as master:
        yield Spyt(yt, master)


def shown(controller):
    (pool,) = operator.status(controller).pools
    return pool


def test_the_stand_in_fails_an_operation_that_has_no_slot_and_its_error_is_shown(yt, spyt):
    spyt.launch(slots=0, **UNFLAGGED)
    controller = yt.controller(mode="observe")
    yt.run(PAST_THE_DEADLINE)
    assert spyt.operation.state == "failed"
    assert TOO_SMALL in shown(controller).stale


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="idleness"),
        pytest.param({"max_workers": 0}, id="a bound"),
        pytest.param({"controller": {"max_cost_per_hour": 0.5}}, id="the budget"),
        pytest.param({"schedules": [{"cron": "* * * * *", "max_workers": 0}]}, id="a schedule"),
        pytest.param(
            {"scaling": {"policy": "spyt", "min_free_workers": 0, "max_free_workers": 0}}, id="spyt"
        ),
        pytest.param(None, id="a drain"),
    ],
)
@pytest.mark.parametrize("flagged", [True, False])
def test_one_worker_stays_unless_the_spec_lets_the_operation_live_without(yt, spyt, settings, flagged):
    workers = spyt.launch(slots=3, **{} if flagged else UNFLAGGED)
    controller = yt.controller(**settings or {})
    if settings is None:
        operator.step_in(controller, Override(Action.DRAIN), [])
    yt.run(PAST_THE_DEADLINE)
    assert (spyt.operation.state, spyt.operation.user_slots) == ("running", 0 if flagged else 1)
    assert len([worker for worker in workers if worker.state == "ALIVE"]) == spyt.operation.user_slots
    assert ("--params" in "".join(shown(controller).warnings)) is not flagged
    assert shown(controller).change is None


def test_an_operation_found_at_zero_gets_its_slot_back_in_time(yt, spyt):
    spyt.launch(slots=0, **UNFLAGGED)
    yt.controller(max_workers=0)
    yt.run(PAST_THE_DEADLINE)
    assert (spyt.operation.state, spyt.operation.user_slots) == ("running", 1)


@pytest.mark.parametrize("flagged", [True, False])
def test_an_own_operation_outlives_jobs_that_never_bring_up_a_worker(yt, flagged):
    start = {} if flagged else {"spec": {"enable_limiting_ancestor_check": True}}
    provider = {"kind": "ytsaurus", "proxy": "127.0.0.1", "start": start}
    controller = yt.controller(provider=provider, spark=None, min_workers=1, connect_timeout=20)
    yt.run(3 * PAST_THE_DEADLINE)
    operator.step_in(controller, Override(Action.DRAIN), [])
    yt.run(3 * PAST_THE_DEADLINE)
    (operation,) = yt.cluster.operations.values()
    assert operation.ended["aborted"]
    assert (operation.state, operation.user_slots) == ("running", 0 if flagged else 1)


def test_the_error_of_an_own_operation_shows_after_another_has_taken_its_place(yt):
    provider = {"kind": "ytsaurus", "proxy": "127.0.0.1", "start": {}}
    controller = yt.controller(provider=provider, spark=None, min_workers=1)
    yt.run(PERIOD)
    yt.cluster.finish(*yt.cluster.operations.values(), "failed", YtError(215, "Failed jobs limit exceeded"))
    yt.run(3 * PERIOD)
    assert len(yt.cluster.operations) == 2
    assert "Failed jobs limit exceeded" in shown(controller).warnings[0]


@pytest.mark.parametrize("sick", [True, False])
def test_a_pool_shrinks_with_no_archive_or_a_sick_one(yt, spyt, sick):
    busy, *_ = spyt.launch(slots=3)
    spyt.occupy(busy)
    yt.cluster.archive, yt.cluster.archive_error = (
        sick,
        YtError(1702, "Tablet is not mounted") if sick else None,
    )
    yt.controller()
    yt.run(2 * PERIOD)
    assert (spyt.operation.user_slots, list(spyt.operation.running)) == (1, [busy.job])


@pytest.mark.parametrize("relaunched", [True, False])
def test_a_pool_does_not_follow_another_clusters_master_to_its_old_address(yt, spyt, relaunched):
    spyt.launch(slots=0)
    controller = yt.controller()
    yt.run(PERIOD)
    yt.cluster.finish(spyt.head, "aborted")
    with SparkMaster() as ours:
        if relaunched:
            head = yt.cluster.start_operation({"tasks": {"master": {"command": "", "job_count": 1}}})
            yt.cluster.publish(DISCOVERY_PATH, master=head, webui=ours.ui.removeprefix("http://"))
        # What answers at the old address is now the other cluster's.
        spyt.master.add_application(max_cores=4, executor_cores=1)
        yt.run(6 * PERIOD)
        assert (yt.proxy.changes(), shown(controller).waiting) == ([], 0)
        assert ("master under //home/spark does not run" in shown(controller).stale) is not relaunched
        ours.add_application(max_cores=2, executor_cores=1)
        yt.run(PERIOD)
    assert spyt.operation.user_slots == (2 if relaunched else 0)


def test_a_master_that_is_not_acted_for_is_confirmed_too(yt, spyt):
    spyt.launch(slots=0)
    controller = yt.controller(mode="observe")
    yt.run(PERIOD)
    (job,) = spyt.head.running.values()
    yt.cluster.cypress[f"{DISCOVERY_PATH}/discovery/master_jobs/{job.id}"] = {"webui_url": spyt.master.ui}
    yt.cluster.abort_job(job)
    yt.run(3 * PERIOD)
    assert f"job {job.id} has ended" in shown(controller).stale


def test_a_silent_webui_url_gives_way_to_webui(yt, spyt):
    spyt.launch(slots=1)
    (job,) = spyt.head.running
    with SparkMaster() as silent:
        silent.outage = True
        yt.cluster.cypress[f"{DISCOVERY_PATH}/discovery/master_jobs/{job}"] = {"webui_url": silent.ui}
        yt.controller()
        yt.run(PERIOD)
    assert spyt.operation.user_slots == 0


def test_a_relaunched_cluster_is_followed_although_its_old_workers_still_run(yt, spyt):
    spyt.launch(slots=0)
    old = spyt.operation
    yt.controller()
    yt.run(PERIOD)
    spyt.launch(slots=0, alias="*again")
    yt.run(4 * PERIOD)
    spyt.master.add_application(max_cores=2, executor_cores=1)
    yt.run(PERIOD)
    assert (old.user_slots, spyt.operation.user_slots) == (0, 2)


@pytest.mark.parametrize("killed", [True, False])
def test_a_second_controller_only_observes_until_the_first_has_gone(yt, spyt, killed):
    spyt.launch(slots=2)
    first = yt.controller(min_workers=2)
    yt.run(PERIOD)
    second = yt.controller()
    yt.run(PAST_THE_DEADLINE)
    assert (yt.proxy.changes(), shown(first).observing) == ([], "")
    assert "from another state folder" in shown(second).observing
    assert yt.proxy.writes().count("annotate") == 1 + PAST_THE_DEADLINE // 60

    yt.controllers.remove(first)
    if not killed:
        first.close()
    yt.run(PERIOD)
    assert spyt.operation.user_slots == (2 if killed else 0)
    yt.run(180)
    assert spyt.operation.user_slots == 0


def test_a_controller_knows_its_own_claim_after_a_crash(yt, spyt):
    spyt.launch(slots=2)
    store = yt.controller(min_workers=2).store
    yt.run(PERIOD)
    yt.controllers.clear()
    yt.controller(store.copy())
    yt.run(PERIOD)
    assert spyt.operation.user_slots == 0


def test_a_claim_that_cannot_be_written_is_a_warning(yt, spyt):
    spyt.launch(slots=2)
    yt.proxy.fail("annotate", status=400, code=901, times=99)
    controller = yt.controller()
    yt.run(2 * PERIOD)
    assert spyt.operation.user_slots == 0
    assert "cannot claim" in shown(controller).warnings[0]


@pytest.mark.parametrize("how", ["observe", "removed", "removed while stopped"])
def test_a_pool_that_is_left_at_zero_gives_the_command_that_lifts_its_limit(yt, spyt, how):
    yson = pytest.importorskip("yt.yson")
    spyt.launch(slots=1)
    controller = yt.controller()
    yt.run(2 * PERIOD)
    if how == "removed while stopped":
        controller.close()
        controller = Controller(controller.store, yt.clock, yt.folder)
    controller.configure(yt.settings(mode="observe") if how == "observe" else Settings())
    spyt.master.add_application(max_cores=1, executor_cores=1)
    yt.run(PERIOD if how == "observe" else 0)
    (warning,) = shown(controller).warnings if how == "observe" else operator.status(controller).warnings
    assert "limited to 0 slots" in warning
    assert ("1 application waiting" in warning) is (how == "observe")

    *_, operation, parameters = shlex.split(warning.partition("run: ")[2])
    yt.proxy.commands.update_operation_parameters(yson.loads(parameters.encode()), operation_id=operation)
    assert spyt.operation.user_slots == 8


def test_a_refused_change_shows_as_one_failure_for_as_long_as_it_holds(yt, spyt):
    spyt.launch(slots=3)
    yt.proxy.fail("abort_job", status=400, code=901, times=99)
    controller = yt.controller()
    yt.run(5 * PERIOD)
    change, status, store = shown(controller).change, operator.status(controller), controller.store
    assert (change.outcome, change.tries, "abort_job" in change.detail) == (ChangeOutcome.FAILED, 5, True)
    assert list(store.rows("SELECT target, outcome, tries FROM decisions")) == [(0, "failed", 5)]
    assert re.search(rb'pool_change\{outcome="failed",pool="spark"\} 1', exposition(status, store, 0))
    page = report_page(store, status, yt.clock.time())
    assert (page.count("failed 5 times"), "Now:" in page) == (2, False)

    yt.proxy.heal()
    yt.run(PERIOD)
    assert shown(controller).change.outcome is ChangeOutcome.DONE
    assert list(store.rows("SELECT outcome, tries FROM decisions")) == [("failed", 5), ("done", 1)]


def test_a_refused_growth_holds_while_the_pool_rests_and_ends_with_the_demand(yt, spyt):
    spyt.launch(slots=0)
    app = spyt.master.add_application(max_cores=2, executor_cores=1)
    yt.proxy.fail("update_operation_parameters", status=400, code=901, times=99)
    controller = yt.controller()
    for _ in range(10):
        yt.run(PERIOD)
        assert (shown(controller).change.outcome, shown(controller).slots) == (ChangeOutcome.FAILED, 0)
    spyt.master.end_application(app)
    yt.run(300)
    assert shown(controller).change is None


def test_a_worker_that_takes_work_at_the_last_moment_makes_a_change_partial(yt, spyt):
    first, _ = spyt.launch(slots=2)
    yt.proxy.after("suspend_operation", lambda: spyt.occupy(first))
    controller = yt.controller()
    yt.run(PERIOD)
    change = shown(controller).change
    assert (change.outcome, change.detail[:22]) == (ChangeOutcome.PARTIAL, "1 of 2 jobs stopped; t")


def test_a_slot_with_no_worker_is_timed(yt, spyt):
    yt.cluster.capacity = 1
    spyt.launch(slots=0)
    controller = yt.controller(min_workers=1)
    yt.run(11 * PERIOD)
    assert shown(controller).longest_boot == 10 * PERIOD


def test_a_tick_before_the_first_worker_leaves_the_launcher_its_slot(yt, spyt):
    yt.cluster.capacity = 1
    spyt.launch(slots=None)
    spyt.head.spec["alias"] = "*spark"
    yt.cluster.publish(DISCOVERY_PATH, master=spyt.head, webui=spyt.master.ui.removeprefix("http://"))
    yt.controller()
    yt.run(3 * PERIOD)
    assert spyt.operation.user_slots == 1
    yt.cluster.capacity = 9
    yt.cluster.announce(DISCOVERY_PATH, spyt.operation)
    yt.run(6 * PERIOD)
    assert spyt.operation.user_slots == 0


@pytest.mark.parametrize("delay", [0.2, 3])
def test_a_pool_shrinks_where_a_suspension_takes_effect_late(yt, spyt, delay):
    yt.cluster.recent, yt.cluster.suspension_delay = False, delay
    busy, *_ = spyt.launch(slots=3)
    spyt.occupy(busy)
    yt.controller()
    yt.run(12 * PERIOD)
    assert (list(spyt.workers.values()), spyt.operation.user_slots) == ([busy], 1)
    assert spyt.operation.ended["aborted"] == (2 if delay < 1 else 6)


@pytest.mark.parametrize("seconds_to_fail", [0, 5, 90, 10**6])
@pytest.mark.parametrize(("workers", "archive"), [(1, True), (3, True), (3, False)])
def test_an_own_operation_whose_workers_are_all_locked_out_is_replaced(yt, workers, archive, seconds_to_fail):
    def controller(token, store=None):
        yt.controllers.clear()
        provider = {"kind": "ytsaurus", "proxy": "127.0.0.1", "start": {}}
        made = yt.controller(store, provider=provider, spark=None, min_workers=workers)
        launch = made.tasks.launch
        made.tasks.launch = lambda *pool: replace(launch(*pool), secrets={"SLOTWISE_AGENT_TOKEN": token})
        return made

    def poll(job):
        age = yt.clock.monotonic() - began.setdefault(job.id, yt.clock.monotonic())
        return 1 if job.operation is old and age >= seconds_to_fail else None

    first, began = controller("old"), {}
    yt.run(PERIOD)
    [old] = yt.cluster.operations.values()
    yt.cluster.runner.poll, yt.cluster.archive = poll, archive
    controller("new", first.store)
    for _ in range(120):
        if len(yt.cluster.operations) == 1:
            yt.run(PERIOD)
    assert [each.vault["SLOTWISE_AGENT_TOKEN"] for each in yt.cluster.operations.values()] == ["old", "new"]


@pytest.mark.parametrize("enabled", ["true", "false"])
def test_the_task_proxy_is_named_only_when_the_master_cannot_be_read(yt, spyt, enabled):
    conf = {"spark.ytsaurus.taskProxy.enabled": enabled}
    spyt.launch(slots=1, conf=conf)
    controller = yt.controller(min_workers=1)
    yt.run(PERIOD)
    assert (shown(controller).stale, shown(controller).warnings) == ("", ())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        webui = f"127.0.0.1:{deaf.getsockname()[1]}"
        yt.cluster.publish(DISCOVERY_PATH, children=[spyt.operation], webui=webui, conf=conf)
        yt.run(6 * PERIOD)
    assert "No Spark master" in shown(controller).stale
    assert ("task proxy" in shown(controller).stale) is (enabled == "true")
