"""States and failures that the one-node test cluster cannot bring about."""

import pytest
from pydantic import ValidationError

from slotwise.config.checks import check_settings
from slotwise.config.settings import Settings
from slotwise.model.jobs import Ending, JobState
from slotwise.parsing.keys import BadKey
from slotwise.providers.protocol import OverloadedError, UnavailableError
from slotwise.providers.slurm.commands import run
from slotwise.providers.slurm.queue import parse_rows
from slotwise.providers.slurm.settings import SlurmSettings


@pytest.mark.parametrize(
    ("state", "reason", "expected"),
    [
        ("TIMEOUT", "TimeLimit", (JobState.ENDED, Ending.EXPIRED)),
        ("OUT_OF_MEMORY", "OutOfMemory", (JobState.ENDED, Ending.MEMORY)),
        ("PREEMPTED", "None", (JobState.ENDED, Ending.PREEMPTED)),
        ("NODE_FAIL", "NodeDown", (JobState.STOPPING, Ending.UNREACHABLE)),
        ("SUSPENDED", "None", (JobState.RUNNING, None)),
        ("YET_TO_BE_INVENTED", "None", (JobState.RUNNING, None)),
        ("PENDING", "QOSMaxWallDurationPerJobLimit", (JobState.ENDED, Ending.CANNOT_START)),
        ("PENDING", "AssocMaxGRESPerJob", (JobState.ENDED, Ending.CANNOT_START)),
        ("PENDING", "InvalidAccount", (JobState.ENDED, Ending.CANNOT_START)),
        ("PENDING", "launch failed requeued held", (JobState.ENDED, Ending.CANNOT_START)),
        ("PENDING", "JobHoldMaxRequeue", (JobState.ENDED, Ending.CANNOT_START)),
        (
            "PENDING",
            "Job's QOS not permitted to use this partition (gpu allows high not normal)",
            (JobState.ENDED, Ending.CANNOT_START),
        ),
        (
            "PENDING",
            "Job's account not permitted to use this partition (gpu denies lab including lab)",
            (JobState.ENDED, Ending.CANNOT_START),
        ),
        (
            "PENDING",
            "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
            (JobState.PENDING, None),
        ),
        ("PENDING", "QOSMaxJobsPerUserLimit", (JobState.PENDING, None)),
        ("PENDING", "QOSMaxNodePerUserLimit", (JobState.PENDING, None)),
        ("PENDING", "ReqNodeNotAvail, UnavailableNodes:n[1-2]", (JobState.PENDING, None)),
    ],
)
def test_a_row_is_read_as_its_state_and_ending(state, reason, expected):
    [row] = parse_rows(f"7|{state}|1800000000|a site's|comment|{reason}\n")
    assert (row.job.state, row.job.ending) == expected
    assert row.waits_for_room is (row.job.state is JobState.PENDING)


def test_a_listing_that_was_cut_off_is_no_listing():
    with pytest.raises(UnavailableError):
        parse_rows("7|RUNNING|1800000000|tag|None\n8|RUNN")


@pytest.mark.parametrize(
    ("program", "said", "error"),
    [
        (
            "squeue",
            "slurm_load_jobs error: Unable to contact slurm controller (connect failure)",
            UnavailableError,
        ),
        ("sbatch", "Batch job submission failed: Socket timed out on send/recv operation", UnavailableError),
        ("sbatch", "Batch job submission failed: Resource temporarily unavailable", OverloadedError),
    ],
)
def test_a_slurm_that_is_down_or_busy_has_refused_nothing(tmp_path, program, said, error):
    (tmp_path / program).write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1")
    (tmp_path / program).chmod(0o755)
    with pytest.raises(error):
        run([program], 30, more={"PATH": str(tmp_path)})


@pytest.mark.parametrize(
    ("option", "remedy"),
    [("--time=10", "lifetime"), ("-Jmine", "keep track"), ("--nice 7", "one word"), ("job.sh", "one word")],
)
def test_an_option_that_would_break_the_pool_is_refused_with_the_remedy(option, remedy):
    with pytest.raises(ValidationError, match=remedy):
        SlurmSettings(kind="slurm", options=["--mem-bind=local", option])


@pytest.mark.parametrize(
    ("given", "key", "value"),
    [
        ("--mem-per-cpu=1G", "memory", "4GB"),
        ("--mem-per-g=1G", "memory", "4GB"),
        ("-G2", "gpus", 1),
        ("--gpus-per-node=2", "gpus", 1),
        ("--gres=scratch:1,gpu:2", "gpus", 1),
        ("SBATCH_GRES=gpu:2", "gpus", 1),
        ("SBATCH_GPUS=2", "gpus", 1),
    ],
)
def test_an_option_is_refused_only_beside_the_key_that_it_conflicts_with(monkeypatch, given, key, value):
    is_option = given.startswith("-")
    if not is_option:
        monkeypatch.setenv(*given.split("="))

    def check(**size):
        pool = {"provider": {"kind": "slurm", "options": [given] if is_option else []}, **size}
        check_settings(Settings(controller={"url": "auto"}, pools={"main": pool}))

    check()
    with pytest.raises(BadKey, match=f"`{key}`"):
        check(**{key: value})
