"""What every provider must do. Each provider's tests inherit these, and supply the fixtures.

`pool` is a Pool of that provider. `no_room` keeps new jobs from starting until it is called.
`on_show` returns all that a listing of the provider's jobs would show.
"""

import signal

import psutil
import pytest

from slotwise.model.errors import UnreachableError
from slotwise.model.jobs import Ending, JobState
from tests.providers.pools import AWKWARD
from tests.support import wait_until


class Contract:
    can_signal = True

    def test_a_pool_grows_from_zero_and_shrinks_back(self, pool):
        assert (pool.provider.observe().slots, pool.provider.observe().running) == (0, 0)
        first, second, third = pool.grow(3)
        assert pool.provider.observe().slots == 3
        assert pool.resize(2, [second]) == [second]
        pool.wait_for_end_of(second)
        assert pool.live() == [first, third]
        assert pool.resize(0, [first, third]) == [first, third]
        pool.wait_for_end_of(first), pool.wait_for_end_of(third)
        assert (pool.provider.observe().slots, pool.live()) == (0, [])

    def test_asking_for_the_same_slots_again_starts_nothing(self, pool):
        pool.resize(2)
        pool.resize(2)
        assert pool.provider.observe().slots == 2
        assert pool.grow(2) == pool.workers()

    def test_a_running_job_is_stopped_only_by_name(self, pool):
        jobs = pool.grow(2)
        assert pool.resize(0) == []
        assert (pool.provider.observe().slots, pool.live()) == (2, jobs)

    def test_a_worker_that_became_busy_is_kept(self, pool):
        busy, idle = pool.grow(2)
        assert pool.resize(0, [busy, idle], lambda jobs: set(jobs) - {busy}) == [idle]
        pool.wait_for_end_of(idle)
        assert (pool.provider.observe().slots, pool.live()) == (1, [busy])

    def test_nothing_is_stopped_if_idleness_cannot_be_checked(self, pool):
        def unknown(jobs):
            raise UnreachableError("the master is down")

        [job] = pool.grow(1)
        with pytest.raises(UnreachableError):
            pool.resize(0, [job], unknown)
        assert (pool.job(job).state, pool.live()) == (JobState.RUNNING, [job])

    def test_a_job_that_has_ended_counts_as_stopped(self, pool):
        [job] = pool.grow(1)
        pool.kill(job, signal.SIGTERM)
        pool.wait_for_end_of(job)
        assert pool.resize(0, [job]) == [job]

    def test_a_restarted_controller_adopts_the_jobs(self, pool):
        jobs = pool.grow(2)
        pool.restart()
        assert pool.grow(2) == pool.workers() == jobs
        assert pool.resize(0, jobs) == jobs
        wait_until(lambda: not pool.live(), "the workers to go")

    @pytest.mark.parametrize("identity", [{"owner": "0123456789ab"}, {"name": "Small, too"}], ids=str)
    def test_others_jobs_are_left_alone(self, pool, identity):
        other = pool.neighbour(**identity)
        [theirs] = other.grow(1)
        assert pool.provider.observe().slots == 0
        [ours] = pool.grow(1)
        assert not pool.provider.signal(theirs)
        assert pool.resize(0, [theirs, ours]) == [ours]
        pool.wait_for_end_of(ours)
        assert (other.job(theirs).state, other.live()) == (JobState.RUNNING, [theirs])

    def test_a_worker_gets_its_launch_word_for_word_and_nobody_sees_its_secrets(self, pool, on_show):
        [job] = pool.grow(1)
        assert pool.seen_by(job)[1:] == [AWKWARD, AWKWARD, pool.secret]
        files = [path.read_text() for path in pool.context.folder.rglob("*") if path.is_file()]
        commands = [process.info for process in psutil.process_iter(["cmdline"])]
        assert job in on_show()
        assert pool.secret not in repr([on_show(), files, commands, pool.context.journal, pool.job(job)])

    def test_a_signal_reaches_the_worker_or_is_declined(self, pool):
        [job] = pool.grow(1)
        assert pool.provider.signal(job) is self.can_signal
        if self.can_signal:
            wait_until((pool.folder / "signalled" / job).exists, "the signal")
        assert pool.live() == [job]

    def test_a_check_starts_nothing(self, pool):
        assert pool.provider.check()
        reading = pool.provider.observe()
        assert (reading.slots, reading.jobs, pool.context.journal) == (0, (), {})


class QueueContract:
    """For providers whose jobs may have to wait."""

    def test_unstarted_jobs_are_withdrawn(self, pool, no_room):
        pool.resize(3)
        assert pool.provider.observe().planned == 3
        assert pool.resize(1) == []
        assert pool.provider.observe().slots == 1
        no_room()
        assert len(pool.grow(1)) == len(pool.workers()) == 1

    def test_withdrawing_spares_a_job_that_started_meanwhile(self, pool, no_room):
        pool.resize(1)
        now = pool.clock.monotonic()
        pool.clock.monotonic = lambda: now  # the next reading never ages
        assert pool.provider.observe().planned == 1
        no_room()
        [job] = wait_until(pool.live, "the job to start")
        pool.resize(0)
        assert (pool.job(job).state, pool.live()) == (JobState.RUNNING, [job])


class SingleJobsContract(Contract):
    """For providers that list their jobs, and leave it to the controller to replace them."""

    def test_a_failed_worker_shows_its_last_words_and_is_not_replaced(self, pool):
        pool.command = ("/bin/sh", "-c", "seq 5000; echo no such module >&2; exit 3")
        pool.resize(1)
        job = pool.ended()
        assert job.ending is Ending.EXITED
        assert job.detail.endswith("5000\nno such module")
        assert len(job.detail) < 500
        pool.provider.recover()
        assert (pool.provider.observe().slots, pool.wait_for_end_of(job.id)) == (0, job)

    def test_a_job_that_we_stopped_is_not_called_preempted(self, pool):
        [job] = pool.grow(1)
        pool.resize(0, [job])
        ended = pool.wait_for_end_of(job)
        assert (ended.ending, ended.detail) == (Ending.EXITED, "")
