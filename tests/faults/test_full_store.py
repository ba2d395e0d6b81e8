"""The controller over a store that SQLite will not let grow."""

import pytest

from slotwise.config.settings import Settings
from slotwise.config.submissions import build_submission
from slotwise.controller.controller import Controller
from slotwise.model.messages import PROTOCOL, Hello, Output, Report, Result, Start
from slotwise.model.resources import CPU, Resources
from slotwise.store.batches import Origin, tally
from slotwise.store.database import Store, StoreError
from tests.support import VirtualClock

LARGE = "x" * 50_000


class Site:
    """A controller, and the link to an agent that has been given one task."""

    def __init__(self, folder):
        self.store, self.orders = Store.in_memory(), []
        self.controller = Controller(self.store, VirtualClock(), folder)
        self.controller.start(Settings.model_validate({"pools": {"main": {"cpus": 1}}}))
        hello = Hello(
            PROTOCOL, "", identity="i", pool="main", job=None, host="", size=Resources(CPU), clock=0
        )
        self._session, _ = self.controller.tasks.agents.greet(hello, self)
        self.submit("true")

    def send(self, orders):
        self.orders.append(orders)

    def submit(self, command):
        submission = build_submission({"workdir": "/", "tasks": [{"command": command}]})
        self.controller.intake.submit(submission, Origin())

    def report(self, number, **news):
        self.controller.tasks.agents.receive(self._session, Report(number, 1, (1,), (Start(1, 0),), **news))
        self.controller.dispatcher.flush()
        return self.orders[-1]

    def limit(self, pages):
        self.store.row(f"PRAGMA max_page_count = {pages}")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.limit(1)
    return site


def test_work_that_does_not_fit_is_refused_and_what_was_accepted_goes_on(site):
    with pytest.raises(StoreError, match="disk is full"):
        site.submit(f"echo {LARGE}")
    site.controller.dispatcher.flush()
    assert not site.store.problem
    assert site.report(1, results=(Result(1, 0, 1),)).stored == 1
    assert sum(tally(site.store).values()) == tally(site.store)["succeeded"] == 1


def test_an_agent_keeps_its_lease_and_its_result_until_there_is_room(site):
    news = {"output": (Output(1, 1, 0, LARGE.encode()),), "results": (Result(1, 0, 1),)}
    orders = site.report(1, **news)
    assert (orders.heard, orders.stored) == (1, 0)
    site.limit(1000)
    assert site.report(2, **news).stored == 2
    assert tally(site.store)["succeeded"] == 1


def test_output_that_is_repeated_meanwhile_does_not_pile_up(site):
    for number in range(1, 20):
        site.report(number, output=(Output(1, 1, 0, LARGE.encode()),))
    site.limit(1000)
    site.store.commit()
    assert site.store.row("SELECT max(number), length(data) FROM output") == (1, len(LARGE))
