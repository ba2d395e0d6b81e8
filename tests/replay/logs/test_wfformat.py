import pytest

from slotwise.model.errors import InputError
from slotwise.replay.logs import LoggedJob
from tests.replay.logs.samples import WFFORMAT, workflow


def test_tasks_follow_their_parents_and_know_the_size_of_their_inputs(read):
    log = read(WFFORMAT)
    assert log.jobs == (
        LoggedJob("FLOW.SPLIT", 0, 1, cpus=1),
        LoggedJob("join", 0, 7.5, cpus=1, peak=4096, input_size=15, parents=(0,)),
    )
    assert log.start == 1_709_287_200


def test_a_task_that_never_ran_is_left_out_and_the_edges_renumbered(read):
    tasks = [{"id": "a"}, {"id": "b", "children": ["c"]}, {"id": "c"}]
    log = read(workflow(tasks, [{"id": name, "runtimeInSeconds": 2} for name in "bc"]))
    assert [(job.kind, job.parents) for job in log.jobs] == [("b", ()), ("c", (0,))]
    assert log.left_out == {"no positive run time": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (workflow([{"id": "a", "parents": ["a"]}], []), '"a" is its own ancestor'),
        (workflow([{"id": "a", "parents": ["z"]}], []), 'edge to "z", which is not a task'),
        (workflow([{"id": "a"}, {"id": "a"}], []), 'two tasks have the id "a"'),
        (WFFORMAT.replace("7.5", '"long"'), r"execution.tasks\[1\].runtimeInSeconds"),
        ('{"workflow": {"tasks": []}}', "convert it to version 1.5"),
        ('{"workflow": {"specification": {"tasks": []}}}', "no `workflow.execution`"),
        ('{"name": "x"}', "no `workflow`"),
    ],
)
def test_a_faulty_workflow_is_told_its_fault(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
