"""Against real Slurm."""

import os
from functools import partial
from unittest import mock

import pytest

from slotwise.model.jobs import Ending, JobState
from slotwise.model.resources import Resources
from slotwise.model.units import GB
from slotwise.providers.protocol import OverQuotaError, RefusedError, UnavailableError
from slotwise.providers.slurm.engine import slurm_provider
from slotwise.providers.slurm.settings import SlurmSettings
from tests.providers.contract import QueueContract, SingleJobsContract
from tests.providers.pools import Pool
from tests.slurm_cluster import CONFIGURATION, cancel_all, slurm, slurm_cluster
from tests.standins import sbatch
from tests.support import free_port, wait_until

SLEEPING_NODE = """\
ResumeProgram=/bin/true
SuspendProgram=/bin/true
ResumeTimeout=600
SuspendTime=3600
NodeName=n2 NodeHostname=n2 NodeAddr=127.0.0.1 Port={} CPUs=8 RealMemory=16000 State=CLOUD
"""
"""It is in no partition, and never finishes powering up."""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    configuration = CONFIGURATION + SLEEPING_NODE.format(free_port())
    with mock.patch("tests.slurm_cluster.CONFIGURATION", configuration), slurm_cluster():
        yield


@pytest.fixture
def partition():
    """The name of a second partition, on the same node."""
    slurm("scontrol", "create", "PartitionName=second", "Nodes=n1")
    yield "second"
    slurm("scancel", "--partition=second")
    wait_until(lambda: not slurm("squeue", "--noheader", "--partition=second"), "an empty partition")
    slurm("scontrol", "delete", "PartitionName=second")


def provider(**settings):
    return partial(slurm_provider, SlurmSettings(kind="slurm", **settings))


def configure(pool, **settings):
    pool.build = provider(**settings)
    pool.restart()


@pytest.fixture
def pool(tmp_path):
    with Pool(provider(), tmp_path) as pool:
        yield pool
        cancel_all()


@pytest.fixture
def no_room():
    blocker = slurm(
        "sbatch", "--parsable", "--cpus-per-task=8", "--output=/dev/null", "--wrap=exec sleep 600"
    )
    wait_until(lambda: slurm("squeue", "--noheader", "--states=RUNNING"), "the node to fill")
    return lambda: slurm("scancel", blocker)


@pytest.fixture
def on_show():
    return lambda: slurm("scontrol", "--details", "show", "job") + slurm("squeue", "--format=%all")


class TestContract(SingleJobsContract, QueueContract):
    pass


def test_a_job_asks_for_the_pools_size_and_settings(pool):
    configure(pool, partition="main", account="lab", options=("--nice=7",), setup=("export PLAIN='set up'",))
    pool.size = Resources(1500, GB, 1, "a100", 601)
    [job] = pool.grow(1)
    shown = slurm("scontrol", "show", "job", job).split()
    wanted = "Partition=main Account=lab Nice=7 NumCPUs=2 MinMemoryNode=1G TimeLimit=00:11:00 Requeue=0"
    assert set(wanted.split()) <= set(shown)
    assert any(word.startswith("TresPerNode") and word.endswith("gpu:a100:1") for word in shown)
    assert pool.seen_by(job)[2] == "set up"


def test_a_users_gres_is_added_to_the_pools_gpus(pool):
    configure(pool, options=("--gres=scratch:3",))
    pool.size = Resources(1000, gpus=1)
    [job] = pool.grow(1)
    [asked] = [word for word in slurm("scontrol", "show", "job", job).split() if "TresPerNode" in word]
    assert "scratch:3" in asked and "gpu:1" in asked


def test_a_job_gets_the_users_defaults_and_nothing_of_the_job_that_slotwise_runs_in(pool, monkeypatch):
    outer = [
        "SLURM_MEM_PER_CPU",
        "SLURM_ARRAY_TASK_ID",
        "SRUN_CPUS_PER_TASK",
        "PMI_RANK",
        "CUDA_VISIBLE_DEVICES",
    ]
    for name in (*outer, "SLURM_JOB_ID"):
        monkeypatch.setenv(name, "4000")
    monkeypatch.setenv("SBATCH_ACCOUNT", "lab")
    configure(pool, setup=(f"srun env -0 > {pool.folder}/seen",))
    pool.size = Resources(1000, GB)
    pool.grow(1)
    seen = dict(each.split("=", 1) for each in (pool.folder / "seen").read_text().split("\0")[:-1])
    assert seen.keys() & outer == set()
    assert (seen["SLURM_MEM_PER_NODE"], seen["SLURM_JOB_ACCOUNT"]) == ("1024", "lab")


def test_a_failed_setup_line_ends_the_job_with_its_message(pool):
    configure(pool, setup=("no-such-module load python",))
    pool.resize(1)
    assert "no-such-module: command not found" in pool.ended().detail
    assert pool.workers() == []


@pytest.mark.parametrize("size", [Resources(64_000), Resources(1000, time=7200)], ids=str)
def test_a_job_that_can_never_start_is_reported_and_then_cancelled(pool, size):
    pool.size = size
    pool.resize(1)
    job = pool.ended()
    assert (job.ending, pool.provider.observe().slots) == (Ending.CANNOT_START, 0)
    # Which of the two Slurm gives for too long a job depends on how soon it is asked.
    assert "PartitionConfig" in job.detail or "PartitionTimeLimit" in job.detail
    assert slurm("squeue", "--noheader", "--format=%T") == "PENDING"
    pool.provider.recover()
    assert slurm("squeue", "--noheader") == ""
    assert pool.ended() == job


def test_a_job_that_its_partition_no_longer_admits_cannot_start(pool, partition, no_room):
    configure(pool, partition=partition)
    pool.resize(1)
    slurm("scontrol", "update", f"PartitionName={partition}", "AllowAccounts=others")
    job = pool.ended()
    assert job.ending is Ending.CANNOT_START
    assert "use this partition" in job.detail
    assert "`account`" in job.detail


def test_a_job_whose_node_is_powering_up_has_not_started_and_can_be_withdrawn(pool, partition):
    slurm("scontrol", "update", f"PartitionName={partition}", "Nodes=n2")
    configure(pool, partition=partition)
    pool.resize(1)
    wait_until(lambda: slurm("squeue", "--noheader", "--format=%T") == "CONFIGURING", "the node to be woken")
    pool.clock.ahead = 900
    reading = pool.provider.observe()
    assert (reading.slots, reading.running, reading.sold_out) == (1, 0, "")
    pool.resize(0)
    wait_until(lambda: not slurm("squeue", "--noheader"), "an empty queue", timeout=8)


def test_a_bad_request_is_refused_in_slurms_words(pool):
    configure(pool, partition="nosuch")
    for attempt in (pool.provider.check, lambda: pool.resize(1)):
        with pytest.raises(RefusedError, match=r"(?i)invalid partition"):
            attempt()
    assert pool.context.journal == {}


def test_a_job_cancelled_from_outside_was_preempted(pool):
    [job] = pool.grow(1)
    slurm("scancel", job)
    assert pool.wait_for_end_of(job).ending is Ending.PREEMPTED


def test_a_worker_that_ignores_sigterm_is_stopping_until_it_is_killed(pool):
    pool.command = tuple(word.replace("kill $!; exit", "") for word in pool.command)
    [job] = pool.grow(1)
    pool.resize(0, [job])
    assert (pool.job(job).state, pool.provider.observe().slots) == (JobState.STOPPING, 0)
    pool.wait_for_end_of(job)
    assert pool.live() == []


def test_a_long_wait_for_room_marks_the_pool_sold_out(pool, no_room):
    pool.resize(1)
    wait_until(lambda: pool.jobs(JobState.PENDING)[0].detail, "a reason")
    assert pool.provider.observe().sold_out == ""
    pool.clock.ahead = 90
    assert "Resources" in pool.provider.observe().sold_out


def test_a_users_squeue_defaults_hide_no_job(pool, monkeypatch):
    pool.resize(1)
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_PARTITION", "other")
        patch.setenv("SLURM_TIME_FORMAT", "relative")
        assert pool.provider.observe().slots == 1


def test_a_tick_makes_one_listing_and_tidies_without_a_call(pool, monkeypatch):
    pool.provider.observe()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(pool.folder))
        pool.provider.recover()
        pool.resize(0)
        with pytest.raises(RefusedError, match="squeue is not on PATH"):
            pool.provider.observe()


def test_old_logs_go_once_slurm_has_forgotten_their_jobs(pool):
    pool.grow(1)
    [log] = pool.context.folder.iterdir()
    forgotten, foreign = log.with_stem(log.stem + "0"), log.with_name("notes.log")
    for path in (log, forgotten, foreign):
        path.touch()
        os.utime(path, (0, 0))
    pool.provider.recover()
    assert set(pool.context.folder.iterdir()) == {log, foreign}


@pytest.mark.parametrize("limit", ["QOS_LIMIT", "ASSOCIATION_LIMIT", "QUEUE_FULL"])
def test_a_submit_limit_is_a_quota_and_keeps_what_was_started(pool, monkeypatch, limit):
    configure(pool, timeout=2)
    sbatch.replace_sbatch(monkeypatch, pool.folder, getattr(sbatch, limit), after=1)
    with pytest.raises(OverQuotaError):
        pool.resize(3)
    assert pool.provider.observe().slots == 1


def test_a_bad_account_is_no_quota(pool, monkeypatch):
    sbatch.replace_sbatch(monkeypatch, pool.folder, sbatch.BAD_ACCOUNT)
    with pytest.raises(RefusedError, match="Invalid account"):
        pool.resize(1)


def test_a_submission_whose_answer_was_lost_is_found_and_not_repeated(pool, monkeypatch):
    configure(pool, timeout=2)
    sbatch.replace_sbatch(monkeypatch, pool.folder, sbatch.ANSWER_LOST)
    with pytest.raises(UnavailableError, match="no answer in 2s"):
        pool.resize(2)
    pool.restart()
    pool.resize(2)
    assert (pool.provider.observe().slots, pool.context.journal) == (2, {})


def test_a_submission_that_was_lost_is_repeated_only_after_a_wait(pool, monkeypatch):
    configure(pool, timeout=2)
    sbatch.replace_sbatch(monkeypatch, pool.folder, sbatch.REQUEST_LOST)
    with pytest.raises(UnavailableError, match="no answer in 2s"):
        pool.resize(1)
    pool.restart()
    with pytest.raises(UnavailableError, match="may still take effect"):
        pool.resize(1)
    pool.clock.ahead = 60
    pool.resize(1)
    assert pool.provider.observe().slots == 1
