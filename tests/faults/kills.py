"""A run of real tasks in which the controller and its agents are killed at random moments."""

import random
import time
from collections import Counter
from contextlib import closing, suppress

import psutil

from slotwise import Task
from slotwise.model.tasks import unfinished
from slotwise.store.batches import tally
from slotwise.store.database import Store
from tests.support import wait_until

CONFIGURATION = """
[controller]
period = "0.3s"
lease = "1m"
[scheduler]
max_lost = 1000
[pools.main]
cpus = 4
max_workers = 3
scaling = { idle_timeout = "1s" }
"""

# Every process of an attempt holds the task's lock, so one that cannot take it has an earlier self alive.
COMMAND = """
exec 9> locks/{n}
flock -n -E 99 9 || {{ [ $? = 99 ] && echo {n} >> overlaps; }} || true
sleep {seconds}
echo {n} >> finished
"""


def run_with_kills(project, tasks, kills, seed=0):
    """Asserts what is promised, and returns counts of what happened."""
    luck, counts = random.Random(seed), Counter()
    project.configure(CONFIGURATION)
    (project / "locks").mkdir()
    controller = project.serve()
    project.client().submit([_task(project, n, luck) for n in range(tasks)])

    for share in sorted(luck.uniform(0, 0.9) for _ in range(kills)):
        wait_until(lambda due=share * tasks: _tally(project)["succeeded"] >= due, "tasks to end", 300)
        time.sleep(luck.uniform(0, 0.3))
        if luck.random() < 0.5 and _kill_an_agent(project, luck):
            counts["agents killed"] += 1
            continue
        assert controller.poll() is None, controller.log()
        controller.kill()
        controller.wait()
        counts["controllers killed"] += 1
        # The next blow may find the new one still starting.
        controller = project.start("serve") if luck.random() < 0.3 else project.serve()

    wait_until(lambda: not unfinished(_tally(project)), "every task to end", 300)
    wait_until(lambda: [each.pid for each in project.processes()] == [controller.pid], "the workers to go")
    controller.terminate()
    assert controller.wait() == 0
    assert not project.processes()
    return counts + _checked(project, tasks)


def _task(project, n, luck):
    seconds = 1 if luck.random() < 0.02 else 0.01
    return Task(COMMAND.format(n=n, seconds=seconds), name=f"sleep-{seconds}", workdir=str(project.folder))


def _tally(project):
    with closing(Store.read_only(project.state)) as store:
        return tally(store)


def _kill_an_agent(project, luck):
    processes = project.processes()
    luck.shuffle(processes)
    for process in processes:
        with suppress(psutil.Error):
            if "worker" in process.cmdline():
                process.kill()
                return True
    return False


def _checked(project, tasks):
    assert not (project / "overlaps").exists(), (project / "overlaps").read_text()
    assert not any("Traceback" in log.read_text() for log in project.folder.glob("process-*.log"))
    trace = project.trace()
    assert [task["status"] for task in trace] == ["succeeded"] * tasks
    finished = Counter(map(int, (project / "finished").read_text().split()))
    for n, task in enumerate(trace):
        *earlier, last = (attempt["cause"] for attempt in task["attempts"])
        assert last is None and set(earlier) <= {"lost"}, task
        assert finished[n], task
    audit = project.json("audit")
    assert audit["ok"] and audit["counts"]["task"]["succeeded"] == tasks, audit
    lost = sum(len(task["attempts"]) - 1 for task in trace)
    return Counter({"attempts lost": lost, "tasks that ran to their end again": finished.total() - tasks})
