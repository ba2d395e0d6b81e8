"""Single faults, step by step: a store that SQLite will not let grow, and races with an agent."""

from functools import partial

import pytest

from slotwise.client.logs import read_output
from slotwise.config.settings import Settings
from slotwise.controller.controller import Controller
from slotwise.model.jobs import Ending
from slotwise.model.messages import PROTOCOL, Hello, Output, Report, Result, Start
from slotwise.model.resources import CPU, Resources
from slotwise.model.tasks import Cause
from slotwise.records.audit.findings import audit_store
from slotwise.records.output import page, tail
from slotwise.store.batches import Origin, tally
from slotwise.store.database import Store, StoreError
from slotwise.store.reserve import DiskReserve
from slotwise.taskfiles.submissions import build_submission
from tests.faults.world import Disk, World
from tests.standins.cloud import Cloud
from tests.support import VirtualClock

LARGE = "x" * 50_000


class Site:
    """A controller, and the link to an agent that has been given one task."""

    def __init__(self, folder, **task):
        self.store, self.orders = Store.in_memory(), []
        self.controller = Controller(self.store, VirtualClock(), folder)
        self.controller.start(Settings.model_validate({"pools": {"main": {"cpus": 1}}}))
        hello = Hello(
            PROTOCOL, "", identity="i", pool="main", job=None, host="", size=Resources(CPU), clock=0
        )
        self.session, _ = self.controller.tasks.agents.greet(hello, self)
        self.submit("true", **task)

    def send(self, orders):
        self.orders.append(orders)

    def close(self):
        pass

    def submit(self, command, **keys):
        submission = build_submission({"workdir": "/", "tasks": [{"command": command, **keys}]})
        self.controller.tasks.intake.submit(submission, Origin())

    def report(self, number, start=0, **news):
        self.controller.tasks.agents.receive(
            self.session, Report(number, 1, (1,), (Start(1, start),), **news)
        )
        self.controller.tasks.flush()
        return self.orders[-1]

    def limit(self, pages):
        self.store.row(f"PRAGMA max_page_count = {pages}")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_work_that_does_not_fit_is_refused_and_what_was_accepted_goes_on(site):
    site.limit(1)
    with pytest.raises(StoreError, match="disk is full"):
        site.submit(f"echo {LARGE}")
    site.controller.tasks.flush()
    assert not site.store.problem
    assert site.report(1, results=(Result(1, 0, 1),)).stored == 1
    assert sum(tally(site.store).values()) == tally(site.store)["succeeded"] == 1


def test_an_agent_keeps_its_lease_and_its_result_until_there_is_room(site):
    site.limit(1)
    news = {"output": (Output(1, 1, 0, LARGE.encode()),), "results": (Result(1, 0, 1),)}
    orders = site.report(1, **news)
    assert (orders.heard, orders.stored) == (1, 0)
    site.limit(1000)
    assert site.report(2, **news).stored == 2
    assert tally(site.store)["succeeded"] == 1


def test_output_that_is_repeated_meanwhile_does_not_pile_up(site):
    site.limit(1)
    for number in range(1, 20):
        site.report(number, output=(Output(1, 1, 0, LARGE.encode()),))
    site.limit(1000)
    site.store.commit()
    assert site.store.row("SELECT max(number), length(data) FROM output") == (1, len(LARGE))


@pytest.mark.parametrize(
    ("steps", "shown"),
    [
        ("+0 -2 -4", "ab<4>"),
        ("-0 -2", "<4>"),
        ("+0 -2 +4", "ab<2>ef"),
        ("-0 +4", "<4>ef"),
        # The agent repeats what no commit has stored, and by then there may be room, or no longer be any.
        ("-0 -2 +0 +2", "abcd"),
        ("+0 +2 -0", "abcd"),
    ],
)
def test_dropped_output_is_marked_and_hides_nothing_that_was_kept(site, monkeypatch, steps, shown):
    for number, step in enumerate(steps.split(), 1):
        monkeypatch.setattr(DiskReserve, "admits_output", lambda *_, has_room=step[0] == "+": has_room)
        at = int(step[1])
        site.report(number, output=(Output(1, 1, at, b"abcdef"[at : at + 2]),))
    shown = shown.replace("<", "\n[slotwise: ").replace(">", " B cut]\n")
    pieces = read_output(partial(page, site.store, 1), None, follow=False)
    assert b"".join(data for _, data in pieces).decode() == shown
    assert tail(site.store, 1) == shown.rstrip()
    assert site.store.row("SELECT count(*) FROM output WHERE length(data) = 0")[0] <= 1


def test_a_task_that_starts_just_as_it_is_held_can_still_be_released(site):
    site.controller.tasks.intake.prioritise([1], 0)
    site.report(1)
    assert site.controller.tasks.intake.prioritise([1], 1) == tally(site.store)["running"] == 1
    assert site.report(2, results=(Result(1, 137, 1, cause=Cause.LOST),)).assign
    assert audit_store(site.store, live=True)["ok"]


def test_an_agents_clock_that_jumps_ahead_does_not_keep_its_worker_for_longer(site):
    site.report(1, results=(Result(1, 0, 1),), start=site.controller.clock.time() + 7200)
    (worker,) = site.controller.tasks.workers("main")
    assert worker.idle_since == site.controller.clock.time()


def test_a_clock_that_is_set_back_does_not_put_off_a_retry(site):
    clock, tasks = site.controller.clock, site.controller.tasks
    assert not site.report(1, results=(Result(1, 75, 0),), start=clock.time()).assign
    clock.jump(-7200)
    tasks.upkeep()
    clock.sleep(60)
    tasks.flush()
    assert site.orders[-1].assign


def test_a_resize_whose_end_could_not_be_written_is_not_taken_for_one_cut_short(tmp_path):
    world, clock = World(0), VirtualClock()
    world.calm()
    store, cloud = Store(Disk.of(world)), Cloud(clock)
    cloud.engines["main"].start = lambda launch, tag: world.begin("full disk", 1)
    controller = Controller(store, clock, tmp_path, providers=cloud.provider)
    controller.start(Settings.model_validate({"pools": {"main": {"min_workers": 1}}}))
    controller.tick("main")
    assert store.problem
    world.calm()
    controller.observe(controller.pools["main"])
    events = store.rows("SELECT event FROM events WHERE entity = 'pool' ORDER BY number")
    assert [event for (event,) in events] == ["added", "resizing", "resized"]


def test_a_supervisor_lost_before_its_start_was_reported_gets_its_tasks_back(tmp_path):
    site = Site(tmp_path, supervisor=True, cpus=0.5)
    tasks = site.controller.tasks
    children = build_submission({"workdir": "/", "tasks": [{"command": "true", "cpus": 0.5}]})
    batch = tasks.intake.submit(children, Origin("first", "digest", 1, site.orders[-1].assign[0].attempt))
    tasks.agents.lose(site.session, "preempted", Ending.PREEMPTED)
    tasks.flush()
    (next_attempt,) = site.store.row("SELECT count(*) + 1 FROM attempts WHERE task = 1")
    assert tasks.intake.submit(children, Origin("second", "digest", 1, next_attempt)) == batch
