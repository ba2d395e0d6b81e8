"""The parsers, on what a real server answered."""

import json

import httpx
import pytest

from slotwise.model.jobs import Ending, Job, JobState
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import Operations
from slotwise.providers.ytsaurus.proxy import Proxy
from slotwise.providers.ytsaurus.settings import YtsaurusSettings
from tests.support import VirtualClock, shared

yson = pytest.importorskip("yt.yson")


def recorded(name):
    return yson.yson_to_json(yson.loads(shared(f"ytsaurus-replies/{name}.yson").read_bytes()))


def answering(reply):
    transport = httpx.MockTransport(lambda request: httpx.Response(200, text=json.dumps(reply)))
    return Proxy(YtsaurusSettings(kind="ytsaurus", proxy="127.0.0.1"), VirtualClock(), transport)


@pytest.fixture
def running():
    """A real listing's row has all that a real operation has, but its spec."""
    reply = recorded("get_operation") | recorded("list_operations")["operations"][0]
    return Operations(answering(reply)).get("*probe9")


def test_a_completed_operation():
    operations = Operations(answering(recorded("get_operation")))
    operation = operations.get("*probe9")
    assert (operation.ended, operation.state_text, operation.hazard) == (True, "completed", None)
    assert (operations.tree(operation), operations.slots(operation), operation.running) == (
        "default",
        1,
        None,
    )
    assert (operation.fewest_slots, operation.annotations) == (1, {})


def test_a_running_job(running):
    job = "c1b61a6-156b50eb-10384-1000001"
    assert Jobs(answering(recorded("get_job"))).look_up(running, job) == Job(job, JobState.RUNNING)


def test_a_listing_of_a_failed_job(running):
    (job,) = Jobs(answering(recorded("list_jobs_failed"))).latest_failures(running, 1)
    words = "User job failed: Process terminated by signal 6"
    assert job == Job("3dc650de-c17d51d2-10384-1000001", JobState.ENDED, Ending.EXITED, words)
