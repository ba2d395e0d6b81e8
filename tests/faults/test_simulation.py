"""The promises hold under every seed's faults, and a product that breaks one is caught."""

from collections import Counter
from dataclasses import replace

import msgspec
import pytest

from slotwise.agent.room import Room
from slotwise.controller import controller
from slotwise.controller.pool import Pool
from slotwise.model.events import Event
from slotwise.model.overrides import Action
from slotwise.model.plans import PoolPlan, Stop
from slotwise.model.reasons import Why
from slotwise.model.snapshots import Hold
from slotwise.providers.single_jobs import SingleJobs
from slotwise.providers.ytsaurus.shrink import Shrinker
from slotwise.providers.ytsaurus.suspension import Suspension
from slotwise.scaling import planner
from slotwise.store.database import Store
from slotwise.store.journal import PoolJournal
from slotwise.store.ledger import Ledger
from slotwise.store.overrides import Overrides
from slotwise.store.roster import Roster
from slotwise.workloads.protocol import Backlog
from slotwise.workloads.spark.holds import Holds
from slotwise.workloads.spark.master import Master
from slotwise.workloads.spark.workload import SparkWorkload
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.queries import Queries
from tests.faults.simulation import has_spark, simulate
from tests.faults.world import FAULTS, Violation

SEEDS = 300


def test_every_promise_holds_under_every_kind_of_fault():
    injected = Counter()
    for seed in range(SEEDS):
        try:
            injected += simulate(seed)
        except BaseException as error:
            error.add_note(f"See how with: python -m tests.faults.simulation {seed}")
            raise
    assert set(injected) == set(FAULTS)


@pytest.mark.parametrize(
    "seed", [5949, 7039], ids=["the clock jumps during a boot", "a page is lost before a decommissioning"]
)
def test_every_promise_holds_in_a_rare_story(seed):
    assert simulate(seed)


def test_a_seed_always_runs_the_same_way():
    assert [simulate(seed) for seed in range(5)] == [simulate(seed) for seed in range(5)]


def nothing(*arguments, **options):
    return None


def with_a_higher_maximum(pool, now, view=Pool.view):
    return replace(view(pool, now), max_workers=9)


def with_too_short_a_lease(roster, member, lease, note=Roster.note_lease):
    note(roster, member, 0.1)


def without_retries(store, event, *details, emit=Store.emit):
    if event is not Event.TASK_RETRIED:
        emit(store, event, *details)


def lowering_first(shrinker, operation, slots, stop, still_idle):
    shrinker.operations.set_slots(operation, slots)
    return shrinker.replace(operation, stop, still_idle)


def sending_regardless(dispatcher, committed, send=Dispatcher._send):
    send(dispatcher, committed=True)


def any_other(room, used, now, but):
    return [room.running[key] for key in used if key != but]


def taking_any_master_for_the_leader(master, ui, ask=Master._ask):
    return msgspec.structs.replace(ask(master, ui), status="ALIVE")


def ignoring_protection(pool, action, worker="", overridden=Pool.overridden):
    return None if action is Action.PROTECT else overridden(pool, action, worker)


def forcing_stops_of_held_workers(plan, pool, spare=controller.sparing_the_busy):
    held = {worker.job: Stop.FORCED for worker in pool.workload.workers(pool.name) if worker.hold}
    return spare(replace(plan, stop={job: held.get(job, cause) for job, cause in plan.stop.items()}), pool)


SABOTAGE = {
    "a task never runs twice at once": (Roster, "note_lease", with_too_short_a_lease),
    "only a committed assignment starts": (Dispatcher, "_send", sending_regardless),
    "all ends once the faults stop": (Ledger, "finished", nothing),
    "no worker is overcommitted": (Room, "fits", lambda room, need: True),
    "a task within its reservation is never stopped for memory": (
        Room,
        "_over_their_reservations",
        any_other,
    ),
    "the controller knows what a task grew to": (Dispatcher, "grow", nothing),
    "scaling never stops a busy worker": (Shrinker, "shrink", lowering_first),
    "our suspension is undone": (Suspension, "_resume", nothing),
    "another's suspension is never undone": (Suspension, "is_ours", lambda _, operation: operation.suspended),
    "nothing changes on a failed reading": (
        planner,
        "_leave_alone",
        lambda pool, stale: PoolPlan(pool.name, pool.slots, 0, ()),
    ),
    "bounds hold": (Pool, "view", with_a_higher_maximum),
    "every waiting task has a reason": (Queries, "waiting", lambda queries: []),
    "the audit is clean": (Store, "emit", without_retries),
    "a paused pool is left alone": (
        Overrides,
        "_save",
        lambda overrides, all: setattr(overrides, "all", all),
    ),
    "a protected worker stays": (Pool, "overridden", ignoring_protection),
    "a change is journaled first": (PoolJournal, "stage", nothing),
}
SPARK_SABOTAGE = {
    "no last check": (
        "scaling never stops a busy Spark worker",
        (SparkWorkload, "_still_idle", lambda workload, plan, jobs: jobs),
    ),
    "no decommissioning": (
        "scaling never stops a busy Spark worker",
        (SingleJobs, "signal", lambda provider, job: False),
    ),
    "a standby is believed": (
        "a stale pool is left alone",
        (Master, "_ask", taking_any_master_for_the_leader),
    ),
    "no demand": ("every Spark application ends", (SparkWorkload, "backlog", lambda *_: Backlog())),
    "a hold that never ends": (
        "the pools return to their floor",
        (Holds, "shuffle_hold", lambda *_: Hold(Why.BUSY())),
    ),
    "a stop is taken for a forced one": (
        "shuffle output that a running job needs is kept",
        (controller, "sparing_the_busy", forcing_stops_of_held_workers),
    ),
    "no notes": ("every waiting application has a reason", (SparkWorkload, "notes", lambda *_: ())),
}


@pytest.mark.parametrize("promise", SABOTAGE)
def test_a_product_that_breaks_a_promise_is_caught(promise, monkeypatch):
    monkeypatch.setattr(*SABOTAGE[promise])
    expect_violation(promise, range(SEEDS))


@pytest.mark.parametrize("sabotage", SPARK_SABOTAGE)
def test_a_product_that_breaks_a_promise_to_spark_is_caught(sabotage, monkeypatch):
    promise, change = SPARK_SABOTAGE[sabotage]
    monkeypatch.setattr(*change)
    expect_violation(promise, filter(has_spark, range(5 * SEEDS)))


def expect_violation(promise, seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except (Violation, AssertionError) as violation:
            if str(violation).startswith(promise):
                return
    pytest.fail("no seed noticed")


def test_closed_spark_workers_that_fill_a_pool_do_not_stall_its_application():
    assert has_spark(929)
    simulate(929)
