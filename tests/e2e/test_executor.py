"""`slotwise.Executor`, with real services and workers."""

import asyncio
import concurrent.futures as futures
import importlib
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from slotwise import Executor, InputError, Task, TaskError
from slotwise.client import caller
from slotwise.client.connection import Connection
from slotwise.model.calls import LARGEST_PICKLE
from slotwise.model.units import MB
from tests.project import is_alive
from tests.support import wait_until

CONFIGURATION = """
[controller]
period = "0.2s"
[records]
output_per_task = "2KB"
[pools.main]
cpus = 2
memory = "1GB"
"""


@pytest.fixture
def pool(served):
    with Executor(state=served.state) as pool:
        yield pool


def waits_for(path):
    """A closure, so that it travels by value."""

    def wait(value=None):
        while not os.path.exists(path):  # noqa: PTH110
            time.sleep(0.02)
        return value

    return wait


def stored(project, table):
    with closing(sqlite3.connect(project.state / "state.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_closures_run_as_tasks_and_printing_spoils_nothing(served, pool):
    offset = 10

    def shifted(x, scale=1):
        print("noise" * 1000)
        os.write(2, b"MemoryError\n")
        return x * scale + offset

    assert list(pool.map(shifted, range(7), chunksize=3)) == list(range(10, 17))
    future = pool.submit(shifted, 2, scale=3)
    assert future.result() == 16
    assert [task["status"] for task in served.trace("shifted")] == ["succeeded"] * 4
    assert "noise" in served.client().logs(future.task_id, stream="stdout")
    pool.shutdown()
    assert stored(served, "call_inputs") == stored(served, "call_results") == 0
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_an_exception_comes_back_as_itself_with_its_traceback(served, pool):
    class PickyError(ValueError):
        def __init__(self, code, place):
            super().__init__(f"{code} at {place}")
            self.code = code

    def fail():
        raise PickyError(7, "home")

    with pytest.raises(PickyError, match=r"^7 at home$") as caught:
        pool.submit(fail).result()
    assert caught.value.code == 7
    assert "in fail" in str(caught.value.__cause__)
    assert served.trace("fail")[0]["status"] == "failed"
    assert pool.submit(open, "/no/such/file").exception().filename == "/no/such/file"
    assert pool.submit(sys.exit, 4).exception().code == 4
    assert isinstance(pool.submit(threading.Lock).exception(), TypeError)
    assert isinstance(pool.submit(len, threading.Lock()).exception(), TypeError)
    assert "no result" in str(pool.submit(os._exit, 0).exception())
    assert "SIGSEGV" in str(pool.submit(lambda: os.kill(os.getpid(), signal.SIGSEGV)).exception())


def test_odd_exceptions_are_never_taken_for_results_or_lose_their_message(pool):
    class EmptyError(Exception):
        def __len__(self):
            return 0

    class MissingError(OSError):
        def __init__(self, name):
            super().__init__(2, "gone", name)

    def fail(kind, *arguments):
        raise kind(*arguments)

    with pytest.raises(TaskError, match="EmptyError"):
        pool.submit(fail, EmptyError).result()
    assert str(pool.submit(fail, MissingError, "x").exception()) == str(MissingError("x"))


def test_a_caller_may_have_imported_a_cffi_library(pool):
    importlib.import_module("cryptography.x509")
    assert pool.submit(abs, -1).result() == 1


def test_a_result_leaves_the_callers_own_class_as_it_is(pool):
    class Model:
        rate = 1

        def describe(self):
            return self.rate

    method, future = Model.describe, pool.submit(Model)
    Model.rate = 5
    assert type(future.result()) is Model
    assert (Model.rate, Model.describe) == (5, method)


def test_a_call_has_the_callers_environment_and_order_of_paths(served, tmp_path, monkeypatch):
    (tmp_path / "psutil.py").write_text("__version__ = 'an old copy'")
    (tmp_path / "only_here.py").write_text("value = 7")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setenv("WHO", "me")
    with Executor(state=served.state, setup="exec 3>/dev/null") as pool:
        seen = pool.submit(
            lambda: (os.getenv("WHO"), __import__("only_here").value, __import__("psutil").__version__)
        )
        assert seen.result() == ("me", 7, psutil.__version__)


NESTING = """
import os, slotwise
with slotwise.Executor() as pool:
    print("got", pool.submit(abs, -3).result())
assert os.environ["SLOTWISE_ATTEMPT"] == "2"
"""


def test_only_a_supervisor_may_have_an_executor_and_its_retry_gets_the_same_results(served):
    command, client = [sys.executable, "-c", NESTING], served.client()
    keys = {"workdir": served.folder, "retries": 1}
    plain, boss = client.submit([Task(command, **keys), Task(command, supervisor=True, **keys)]).tasks
    assert client.wait(plain, boss, timeout=60)["succeeded"] == 1
    assert "Give it `supervisor=True`" in client.logs(plain)
    assert client.logs(boss) == "got 3\n"


OVERTAKING = """
import time, slotwise
with slotwise.Executor(cpus=0.25) as pool:
    pool.submit(time.sleep, 3)
    time.sleep(0.5)
    print(pool.submit(abs, -3).result())
"""


def test_a_supervisor_hears_of_a_call_that_began_and_ended_while_it_waited_for_another(served):
    client = served.client()
    boss = client.submit(Task([sys.executable, "-c", OVERTAKING], supervisor=True, workdir=served.folder))
    assert client.wait(*boss.tasks, timeout=20)["succeeded"] == 1
    assert client.logs(boss.tasks[0]) == "3\n"


def test_a_negative_batch_is_not_taken_for_the_positive_one(served):
    client = served.client()
    batch = client.submit(Task("true", priority=0))
    with pytest.raises(InputError, match=f"no task in batch -{batch}"):
        client.cancel(batch=-batch)
    assert client.cancel(batch=batch) == 1


def test_running_out_of_memory_climbs_the_ladder_and_at_its_top_names_the_sizes(pool):
    def needs(megabytes):
        if int(os.environ["SLOTWISE_MEMORY_MB"]) < megabytes:
            raise MemoryError
        return os.environ["SLOTWISE_ATTEMPT"]

    def hold(megabytes):
        return len((b"x" * (megabytes << 20), time.sleep(0.5))[0]) >> 20

    climbing = pool.options(memory=["64MB", "200MB"])
    assert climbing.submit(needs, 100).result() == "2"
    assert climbing.submit(hold, 100).result() == 100
    for future, kinds in (climbing.submit(hold, 300), ()), (climbing.submit(needs, 300), (MemoryError,)):
        error = future.exception()
        assert all(isinstance(error, kind) for kind in (TaskError, *kinds))
        assert (error.cause, error.task_id) == ("memory", future.task_id)
        assert "64 MB" in str(error) and "200 MB" in str(error)


def test_large_values_travel_and_larger_ones_are_refused_plainly(pool):
    data = os.urandom(65 * MB)
    assert pool.submit(lambda data: data[::-1], data).result() == data[::-1]
    for future in pool.submit(len, bytes(LARGEST_PICKLE)), pool.submit(bytes, LARGEST_PICKLE):
        with pytest.raises(InputError, match="limit of 128 MB"):
            future.result()


def test_only_what_has_not_started_is_cancelled_and_it_never_runs(served, pool, tmp_path):
    blocker = pool.options(cpus=2).submit(waits_for(tmp_path / "go"), "done")
    wait_until(blocker.running, "the call to start")
    sent, *rest = (pool.submit(Path.touch, tmp_path / f"ran-{n}") for n in range(3))
    wait_until(lambda: sent.task_id, "the service to have it")
    assert (sent.running(), sent.cancel(), blocker.cancel()) == (False, True, False)
    with pytest.raises(TimeoutError):
        next(pool.map(Path.touch, [tmp_path / "ran-mapped"], timeout=0.05))
    pool.shutdown(wait=False, cancel_futures=True)
    assert futures.wait([sent, *rest], timeout=0).not_done == set()
    (tmp_path / "go").touch()
    assert [future.result() for future in futures.as_completed([blocker])] == ["done"]
    served.client().wait("touch")
    assert all(future.cancelled() for future in rest)
    assert list(tmp_path.glob("ran-*")) == []


def test_asyncio_and_dask_use_it(pool):
    dask = pytest.importorskip("dask")

    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, divmod, 7, 2)

    assert asyncio.run(main()) == (3, 1)
    squares = [dask.delayed(pow)(n, 2) for n in range(4)]
    assert dask.compute(dask.delayed(sum)(squares), scheduler=pool) == (14,)


def test_forked_calls_share_no_state_and_no_random_numbers(pool):
    numpy = pytest.importorskip("numpy")

    named = random.random, numpy.random.rand

    def draw(_):
        was_forked, was_touched = "slotwise.agent.fork_server" in sys.orig_argv, hasattr(numpy, "touched")
        numpy.touched = True
        return (
            was_forked,
            was_touched,
            [each() for each in (*named, numpy.random.random)],
            os.environ["SLOTWISE_TASK_ID"],
        )

    wait_until(lambda: pool.submit(draw, 0).result()[0], "a fork server")
    forked, touched, numbers, ids = zip(*pool.map(draw, range(6)), strict=True)
    assert all(forked) and not any(touched)
    assert all(len(set(column)) == 6 for column in (*zip(*numbers, strict=True), ids))


def test_each_call_has_its_own_temporary_folder_and_not_the_callers(served, tmp_path, monkeypatch):
    def folder():
        return "slotwise.agent.fork_server" in sys.orig_argv, tempfile.gettempdir(), os.environ["TMPDIR"]

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Executor(state=served.state) as pool:
        seen = [pool.submit(folder).result()]
        wait_until(lambda: pool.submit(folder).result()[0], "a fork server")
        seen += [pool.submit(folder).result() for _ in range(2)]
    _, folders, variables = zip(*seen, strict=True)
    assert folders == variables and len(set(folders)) == 3
    wait_until(lambda: not any(Path(each).exists() for each in folders))
    with Executor(state=served.state, env={"TMPDIR": str(tmp_path)}) as pool:
        assert pool.submit(folder).result()[1] == str(tmp_path)


def test_a_forked_call_is_held_to_its_limits_with_all_that_it_starts(pool, tmp_path):
    def stray(path):
        if path and not os.fork():
            os.setsid()
            path.write_text(str(os.getpid()))
        time.sleep(60 if path else 0)
        return "slotwise.agent.fork_server" in sys.orig_argv

    wait_until(lambda: pool.submit(stray, None).result(), "a fork server")
    assert pool.options(time="0.5s").submit(stray, tmp_path / "pid").exception().cause == "time"
    assert not is_alive((tmp_path / "pid").read_text())


def test_another_python_is_named_plainly(pool, monkeypatch):
    monkeypatch.setattr(caller, "PYTHON", "cpython 3.99")
    with pytest.raises(TaskError, match=r"this worker runs cpython 3\.\d+ .* the caller cpython 3\.99"):
        pool.submit(abs, 1).result()


def test_a_worker_needs_neither_the_callers_folder_nor_its_python(pool, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    monkeypatch.setattr(Path, "cwd", lambda *_: Path("/no/such/folder"))
    assert pool.submit(abs, -1).result() == 1
    assert "cannot enter" in str(pool.options(workdir="/no/such/folder").submit(abs, -1).exception())


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"memroy": "1GB"}, "memory"), ({"memory": "2GB"}, "largest pool"), ({"each": [{"a": 1}]}, "no `each`")],
)
def test_wrong_keys_are_refused_at_once(served, keys, message):
    with pytest.raises(InputError, match=message):
        Executor(state=served.state, **keys)


def test_thousands_of_futures_cost_a_few_requests(pool, monkeypatch):
    routes, call = [], Connection._call
    monkeypatch.setattr(
        Connection, "_call", lambda *given, **more: routes.append(given[2]) or call(*given, **more)
    )
    held = pool.options(priority=0)
    waiting = [held.submit(abs, n) for n in range(3000)]
    wait_until(lambda: waiting[-1].task_id, "the service to have them")
    routes.clear()
    began = time.monotonic()
    assert list(pool.map(abs, range(40))) == list(range(40))
    pool.shutdown(cancel_futures=True)
    assert len(routes) <= 8 + 4 * (time.monotonic() - began)


SWEEP = """
import os, time, slotwise

def point(x):
    with open("started", "a") as file:
        print(os.getpid(), file=file)
    while not os.path.exists("go"):
        time.sleep(0.02)
    return x * x

with slotwise.Executor() as pool:
    print("sum", sum(pool.map(point, range(6))))
"""


def test_a_script_with_no_guard_starts_its_own_service_and_survives_its_death(project):
    script = project.python(SWEEP)
    project.wait_for("started")
    os.kill(json.loads((project.state / "owner.json").read_text())["pid"], signal.SIGKILL)
    (project / "go").touch()
    assert script.wait() == 0
    assert "sum 55" in script.log()
    assert [len(task["attempts"]) for task in project.trace("point")] == [1] * 6
    assert project.processes() == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_service_ends_with_its_last_client_however_that_goes(project, ending):
    script = project.python(SWEEP)
    project.wait_for("started")
    os.killpg(script.pid, ending)
    script.wait()
    wait_until(lambda: not project.processes(), "every process to end")
    assert {task["status"] for task in project.trace()} == {"cancelled"}
    assert all(worker["stopped"] for worker in project.trace("--workers"))


def test_the_service_outlasts_the_client_that_started_it(project, monkeypatch):
    monkeypatch.setenv("TEST_PROJECT", str(project.folder))
    monkeypatch.chdir(project.folder)
    first, second = Executor(), Executor()
    first.shutdown()
    assert second.submit(abs, -2).result() == 2
    second.shutdown()
    assert project.json("audit")["entities"]["controller"] == 1
    assert not project.json("status")["running"]
    with pytest.raises(InputError, match=r"pools.main.cpus"):
        Executor(config=project.write("bad.toml", '[pools.main]\ncpus = "many"'))


def test_futures_wait_for_a_restarted_serve_and_leave_it_the_folder(project):
    project.configure(CONFIGURATION)
    service = project.serve()
    with Executor(state=project.state) as pool, pytest.warns(match="waiting for slotwise") as told:
        future = pool.submit(waits_for(project / "go"), 5)
        wait_until(future.running, "the call to start")
        service.kill()
        (project / "go").touch()
        wait_until(lambda: told, "the Executor to miss the service")
        project.serve()
        assert future.result() == 5


def test_what_was_never_collected_goes_with_retention(project):
    project.configure(CONFIGURATION.replace("[records]", '[records]\nkeep = "2s"'))
    project.serve()
    project.python("import os, slotwise; slotwise.Executor().submit(os.kill, os.getpid(), 9).result()").wait()
    wait_until(lambda: not stored(project, "tasks"), "retention")
    assert stored(project, "call_inputs") == stored(project, "call_results") == 0
