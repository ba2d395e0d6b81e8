"""The `command` provider, with scripts that stand in for a cloud and are slow, fail half-way or hang."""

import base64
from functools import partial

import pytest

from slotwise.model.jobs import Ending, JobState
from slotwise.providers.command.engine import command_provider
from slotwise.providers.command.settings import CommandSettings
from slotwise.providers.protocol import OverQuotaError, RefusedError, UnavailableError
from tests.providers.contract import Contract, QueueContract
from tests.providers.pools import Pool, is_alive
from tests.standins.machines import Machines
from tests.support import wait_until


def provider(settings):
    return partial(command_provider, CommandSettings(**settings))


@pytest.fixture
def machines(tmp_path):
    machines = Machines(tmp_path / "cloud")
    yield machines
    for path in [*(tmp_path / "cloud/machines").iterdir(), *machines.folder.glob("*-*")]:
        path.unlink(missing_ok=True)
    (machines.folder / "full").unlink(missing_ok=True)


@pytest.fixture
def pool(machines, tmp_path):
    with Pool(provider(machines.settings()), tmp_path) as pool:
        yield pool


def configure(pool, settings):
    pool.build = provider(settings)
    pool.restart()


def tick(pool):
    pool.provider.recover()
    return pool.provider.observe()


class TestContract(Contract, QueueContract):
    @pytest.fixture
    def on_show(self, machines):
        return machines.names

    @pytest.fixture
    def no_room(self, machines, pool):
        machines.fault("full", "")
        resize = pool.resize

        def resize_and_wait(slots, *arguments):
            # Only a job that `list` has shown as pending can be withdrawn.
            stopped = resize(slots, *arguments)
            wait_until(lambda: len(machines.names()) == slots or pool.live(), "the scripts")
            return stopped

        pool.resize = resize_and_wait
        return partial(machines.mend, "full")

    def test_a_job_that_has_ended_counts_as_stopped(self, pool, machines):
        [job] = pool.grow(1)
        (machines.folder / "machines" / job).unlink()
        pool.wait_for_end_of(job)
        assert pool.resize(0, [job]) == [job]


def test_fifty_slow_starts_are_all_under_way_before_any_has_answered(pool, machines):
    machines.fault("before-start", "exec sleep 10")
    wait_until(lambda: (pool.resize(50), len(machines.calls("start")) == 50)[1], "50 calls")
    reading = pool.provider.observe()
    assert (reading.slots, reading.running, len(set(machines.calls("start")))) == (50, 0, 50)


def test_a_start_that_timed_out_is_looked_for_before_it_is_repeated(pool, machines):
    configure(pool, machines.settings(timeout=1))
    machines.fault("before-start", "exec sleep 600")
    pool.resize(1)
    [warning] = wait_until(lambda: pool.provider.observe().warnings, "the deadline")
    assert "no answer in 1s" in warning
    [job] = machines.calls("start")
    # The cloud had taken the request after all.
    (machines.folder / "machines" / job).touch()
    pool.clock.ahead += 3600
    pool.resize(1)
    assert (pool.job(job).state, machines.calls("start")) == (JobState.RUNNING, [job])


def test_a_start_that_left_nothing_is_reported_with_its_last_lines_and_then_repeated(pool, machines):
    machines.fault("before-start", "seq 5000; echo no such image >&2; exit 3")
    pool.resize(1)
    wait_until(lambda: pool.provider.observe().warnings, "the failure")
    pool.resize(1)
    assert len(machines.calls("start")) == 1
    pool.clock.ahead += 61
    job = pool.ended()
    assert (job.ending, job.detail[-18:]) == (Ending.CANNOT_START, "5000\nno such image")
    assert len(job.detail) < 500
    machines.mend("before-start")
    assert len(pool.grow(1)) == 1


def test_a_start_that_failed_half_way_keeps_its_machine_on_the_books(pool, machines):
    machines.fault("after-start", "exit 1")
    [job] = pool.grow(1)
    pool.clock.ahead += 3600
    assert pool.resize(0, [job]) == [job]
    pool.wait_for_end_of(job)
    assert machines.names() == []


def test_exit_75_is_no_room_and_no_failure(pool, machines):
    machines.fault("before-start", "echo sold out; exit 75")
    pool.resize(1)
    assert pool.ended().detail == ""
    with pytest.raises(OverQuotaError, match="sold out"):
        pool.resize(1)


def test_a_slow_stop_is_not_cut_short_or_doubled(pool, machines):
    [job] = pool.grow(1)
    machines.hold("before-stop")
    assert pool.resize(0, [job]) == [job]
    wait_until(lambda: machines.calls("stop"), "the call")
    for _ in range(3):
        assert (tick(pool).slots, pool.job(job).state) == (0, JobState.STOPPING)
    machines.mend("before-stop")
    pool.wait_for_end_of(job)
    assert (machines.calls("stop"), machines.names()) == ([job], [])


@pytest.mark.parametrize("fault", ["exit 1", "exit 0", "exec sleep 600"])
def test_a_stop_is_repeated_until_list_agrees_even_by_the_next_controller(pool, machines, fault):
    configure(pool, machines.settings(timeout=1))
    [job] = pool.grow(1)
    machines.fault("before-stop", fault)
    pool.resize(0, [job])
    wait_until(lambda: tick(pool) and len(machines.calls("stop")) > 1, "a second call")
    pool.restart()
    assert pool.job(job).state is JobState.STOPPING
    machines.mend("before-stop")
    wait_until(lambda: not tick(pool).must_be_watched, "the machine to go")
    pool.provider.recover()
    assert (machines.names(), pool.context.journal) == ([], {})


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("echo expired credentials >&2; exit 1", "expired credentials"),
        ("echo '<html>Bad gateway</html>'; exit", "Bad gateway"),
        ("echo machine-1 asleep; exit", "asleep"),
        ("exec sleep 600", "no answer"),
    ],
)
def test_a_failed_or_garbled_list_is_unknown_and_not_empty(pool, machines, fault, words):
    configure(pool, machines.settings(timeout=1))
    [job] = pool.grow(1)
    machines.fault("before-list", fault)
    for call in (pool.provider.observe, pool.provider.check, partial(pool.resize, 2)):
        with pytest.raises(UnavailableError, match=words):
            call()
    machines.mend("before-list")
    assert (pool.job(job).state, machines.calls("start")) == (JobState.RUNNING, [job])


def test_the_next_controller_waits_for_a_start_that_is_under_way(pool, machines):
    machines.hold("before-start")
    pool.resize(1)
    wait_until(lambda: machines.calls("start"), "the call")
    pool.restart()
    pool.resize(1)
    machines.mend("before-start")
    assert pool.grow(1) == machines.calls("start") == machines.names()


def test_a_script_that_hangs_is_ended_with_its_children_though_no_controller_watches(pool, machines):
    configure(pool, machines.settings(timeout=1))
    machines.fault("before-start", 'sleep 600 & echo $! >"$folder/child"; wait')
    pool.resize(1)
    child = machines.folder / "child"
    pid = int(wait_until(lambda: child.exists() and child.read_text(), "the child"))
    wait_until(lambda: not is_alive(pid), "the deadline")


def test_a_secret_is_in_no_variable_and_in_no_error(pool, machines, monkeypatch):
    monkeypatch.setenv("SLOTWISE_TOKEN", "of-the-controller")
    machines.fault("before-start", 'env >"$folder/env"; s=$(cat); echo "$s" | base64 -w0; echo "$s"; exit 1')
    pool.command = ("true",)
    pool.resize(1)
    [warning] = wait_until(lambda: pool.provider.observe().warnings, "the failure")
    variables = (machines.folder / "env").read_text()
    assert {"SLOTWISE_CPUS=1", "SLOTWISE_MEMORY_MB=200", "SLOTWISE_GPUS=0"} <= set(variables.splitlines())
    assert "SECRET=***" in warning
    for secret in (pool.secret, "of-the-controller", base64.b64encode(b"#!/bin/sh").decode()):
        assert secret not in variables + warning


def test_a_check_names_a_script_that_cannot_be_run(pool, machines, tmp_path):
    (tmp_path / "stop").write_text("#!/bin/sh\n")
    configure(pool, machines.settings(stop=tmp_path / "stop"))
    with pytest.raises(RefusedError, match=r"`stop`.*chmod"):
        pool.provider.check()


def test_without_a_script_a_signal_is_declined(pool, machines):
    configure(pool, machines.settings(signal=None))
    assert not pool.provider.signal(pool.grow(1)[0])
