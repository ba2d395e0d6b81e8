"""What is kept of a caller and its calls, and for how long."""

import asyncio
import os
import shutil
import signal
import sys
import time
import warnings

import pytest
import tomlkit

from slotwise import Executor, SlotwiseError, Task
from slotwise.model.units import MB
from tests.e2e.test_executor import CONFIGURATION, waits_for
from tests.support import wait_until

SECRET = "a-key-that-must-not-stay"


def copies_of_secret(project):
    return sum(
        path.read_bytes().count(SECRET.encode()) for path in project.state.rglob("*") if path.is_file()
    )


def test_a_callers_environment_is_kept_once_and_only_while_it_is_needed(project, monkeypatch):
    project.configure(CONFIGURATION)
    project.serve()
    monkeypatch.setenv("CLOUD_KEY", SECRET)
    with Executor(state=project.state) as pool:
        held = pool.submit(waits_for(project / "go"))
        assert [pool.submit(lambda: len(os.environ["CLOUD_KEY"])).result() for _ in range(3)] == [
            len(SECRET)
        ] * 3
        assert copies_of_secret(project) == 1
        (project / "go").touch()
        held.result()
    batch = project.client().submit(Task('test -n "$CLOUD_KEY"'), environment=os.environ)
    assert project.client().wait(batch=batch)["succeeded"] == 1
    wait_until(lambda: not copies_of_secret(project), "the environment to be deleted")


def test_what_the_pool_sets_up_wins_over_the_caller_and_the_caller_over_the_service(project, monkeypatch):
    start = f'export TOOL=pool PATH=/tool/bin:$PATH; unset PURGED; exec {sys.executable} -m slotwise "$@"'
    project.configure(tomlkit.dumps({"pools": {"main": {"program": ["sh", "-c", start, "slotwise"]}}}))
    names = "TOOL", "PURGED", "DATA"
    project.environment |= dict.fromkeys(names, "service")
    project.serve()
    for name in names:
        monkeypatch.setenv(name, "caller")

    with Executor(state=project.state) as pool:
        seen = list(pool.map(os.getenv, [*names, "OMP_NUM_THREADS", "PATH"]))

    assert seen[:4] == ["pool", None, "caller", "1"]
    assert seen[4].startswith("/tool/bin:")


@pytest.mark.parametrize("is_in_sight", [True, False])
def test_a_large_argument_is_stored_once(project, is_in_sight):
    # Where it is out of sight, the worker has a mount namespace with nothing in that folder.
    hide = "" if is_in_sight else f"mount -t tmpfs none {project.state}/objects && "
    program = ["unshare", "-rm", "sh", "-c", f'{hide}exec {sys.executable} -m slotwise "$@"', "slotwise"]
    project.configure(tomlkit.dumps({"pools": {"main": {"program": program}}}))
    project.serve()
    data, words = os.urandom(10 * MB), [str(n) for n in range(200_000)]

    with Executor(state=project.state) as pool:
        futures = [pool.submit(lambda n, a, b: (n, len(a), len(b)), str(n), data, words) for n in range(12)]
        assert [each.result() for each in futures] == [(str(n), 10 * MB, 200_000) for n in range(12)]

    assert sum(path.stat().st_size for path in project.state.rglob("*")) < 20 * MB


def test_a_failed_call_is_known_by_its_exception_and_its_place(served):
    with Executor(state=served.state, name="inverse") as pool, pytest.raises(ZeroDivisionError):
        list(pool.map(lambda x: 1 / x, [2, 1, 0]))
    (failed,) = served.trace("inverse:2")
    assert (failed["each"], failed["reason"]) == ({"item": "2"}, "raised ZeroDivisionError")


def test_a_calls_warning_reaches_the_caller(served):
    with pytest.warns(DeprecationWarning, match="old"), Executor(state=served.state) as pool:
        pool.submit(warnings.warn, "old", DeprecationWarning).result()


def test_max_workers_bounds_the_calls_that_run(served):
    def span(_):
        return time.time(), time.sleep(0.2), time.time()

    with Executor(1, state=served.state) as pool:
        first, second = pool.map(span, range(2))
    assert first[2] <= second[0]


def test_a_dead_clients_calls_are_cancelled(served):
    script = "import slotwise, time\nlist(slotwise.Executor(name='orphan').map(time.sleep, [600] * 5))"
    client = served.python(script)
    wait_until(lambda: served.client().status()["tasks"]["running"] == 2)
    client.kill()
    assert served.client().wait("orphan", timeout=30)["cancelled"] == 5


def test_cancelling_in_an_event_loop_does_not_wait_for_the_service(project):
    service = project.serve()

    async def cancel(future):
        service.send_signal(signal.SIGSTOP)
        answer = future.cancel()
        service.send_signal(signal.SIGCONT)
        return answer

    with Executor(state=project.state, priority=0) as pool:
        future = pool.submit(abs, 1)
        wait_until(lambda: future.task_id)
        assert asyncio.run(cancel(future)) is False
        wait_until(future.cancelled)


@pytest.mark.filterwarnings("ignore:waiting for slotwise")
def test_futures_end_when_the_state_folder_is_deleted_and_made_again(project, monkeypatch):
    monkeypatch.setenv("TEST_PROJECT", str(project.folder))
    monkeypatch.chdir(project.folder)
    future = Executor(priority=0).submit(abs, -1)
    wait_until(lambda: future.task_id)

    shutil.rmtree(project.state)
    with Executor() as other:
        assert other.submit(abs, -2).result() == 2

    assert isinstance(future.exception(60), SlotwiseError)
