from math import inf
from unittest.mock import Mock

from slotwise.agent.file_runner import FileRunner
from slotwise.model.files import OutputRecord
from slotwise.model.messages import Assignment, Files, Result
from slotwise.model.resources import CPU, Resources
from slotwise.model.stamps import fingerprint
from slotwise.model.tasks import Cause, Command
from tests.support import wait_until


def test_progress_saved_on_a_signal_to_the_whole_job_is_not_taken_for_a_result(tmp_path, monkeypatch):
    (output := tmp_path / "model").write_text("the last good result")
    record = OutputRecord(fingerprint(str(output)), is_settled=True)
    files = Files(
        (),
        (),
        needs_inputs=True,
        earlier=None,
        outputs={str(output): record},
        tag="tag",
        state="/state",
        saved="",
    )
    command = Command("train", str(tmp_path), outputs=(str(output),))
    processes = Mock(collect=list)
    runner = FileRunner(processes, Mock(), Mock(), Mock())
    runner.guard(inf)
    runner.start(Assignment(key=1, task=1, attempt=1, given=Resources(CPU), command=command, files=files))
    wait_until(lambda: runner.collect() or processes.start.called)

    output.write_text("progress")
    processes.collect = Mock(side_effect=[[Result(1, 0, 5)]])
    # The agent's own signal comes just after the task has gone.
    monkeypatch.setattr(
        "slotwise.agent.file_runner.time",
        Mock(monotonic=float, sleep=lambda _: runner.stop(1, Cause.LOST, "told to stop", 0)),
    )
    assert runner.collect() == []
    processes.collect = list
    (result,) = wait_until(runner.collect)
    assert (result.cause, result.outputs[str(output)].is_settled) == (Cause.LOST, False)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"progress", "the last good result"}
