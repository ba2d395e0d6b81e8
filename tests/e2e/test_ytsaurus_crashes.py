"""kill -9 in the middle of a shrink, against the stand-ins."""

import pytest

from tests.standins.spyt import spyt_cluster
from tests.support import wait_until

STEPS = ["suspend_operation", "abort_job", "update_operation_parameters", "resume_operation"]


@pytest.fixture
def spyt(tmp_path):
    with spyt_cluster(tmp_path) as spyt:
        yield spyt


def crash_after(step, project, spyt):
    """Returns the one busy worker. It is the newest, which a careless shrink would have preempted."""
    *others, busy = spyt.launch(slots=3)
    spyt.occupy(busy)
    short = spyt.occupy(*others)
    project.configure(spyt.configuration())
    service = project.serve()
    spyt.yt.proxy.after(step, lambda: (service.kill(), service.wait()))
    spyt.master.end_application(short)
    wait_until(lambda: service.returncode, f"the controller to reach {step}")
    assert spyt.operation.suspended == (step != "resume_operation")
    return busy


@pytest.mark.parametrize("step", STEPS)
def test_a_restart_finishes_a_shrink_and_loses_no_busy_worker(project, spyt, step):
    busy = crash_after(step, project, spyt)
    project.serve()
    wait_until(lambda: spyt.operation.user_slots == 1 and not spyt.operation.suspended, "the shrink")
    assert list(spyt.operation.running) == [busy.job]
    assert spyt.yt.cluster.preempted() == []


@pytest.mark.parametrize("change", ["removed", "observing"])
def test_a_restart_resumes_the_operation_of_a_pool_that_it_no_longer_scales(project, spyt, change):
    busy = crash_after("abort_job", project, spyt)
    before = len(spyt.yt.proxy.changes())
    project.configure("[pools.other]\n" if change == "removed" else spyt.configuration("observe"))
    service = project.serve()
    wait_until(lambda: "cut short" in service.log(), "the change to be settled")
    assert spyt.yt.proxy.changes()[before:] == ["resume_operation"]
    assert not spyt.operation.suspended
    assert busy.job in spyt.operation.running
