import json
from contextlib import closing

import pytest

from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.events import Event
from slotwise.model.ownership import OWNER_FILE, Owner
from slotwise.model.status import PoolStatus
from slotwise.model.tasks import Command, Request, Submission, TaskSpec
from slotwise.replay.logs import read_log
from slotwise.replay.logs.state import EDGES_A_TASK
from slotwise.store.batches import BatchWriter, Inheritance, Origin
from slotwise.store.database import Store
from slotwise.store.pools import PoolRecord


@pytest.fixture
def store(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        yield store


def watch(store, start, levels, stop=None, pool="spark", workload="spark"):
    """One controller's life. At each time in `levels` it sees so many CPUs wanted, half of them waiting."""
    store.emit(Event.CONTROLLER_STARTED, start, start)
    record = PoolRecord(store, pool, start)
    for now, cpus in levels.items():
        seen = {"cpus_used": cpus / 2, "waiting_cpus": cpus / 2, "last_good_tick": now}
        record.ticked(PoolStatus(pool, "local", workload, 1, **seen), None, now)
    if stop:
        store.emit(Event.CONTROLLER_STOPPED, start, stop)
    store.commit()


def spans(folder):
    log = read_log(folder)
    return [(log.start + job.arrival, job.run_time, job.cpus) for job in log.jobs]


def record_tasks(store, *tasks):
    """Each is its gates, its start and its end."""
    specs = [TaskSpec(Request("work"), Command("true", "/"), **gates) for gates, _, _ in tasks]
    BatchWriter(store, Submission(specs), 0, Inheritance()).write_whole(Origin())
    for id, (_, start, end) in enumerate(tasks, 1):
        store.write("UPDATE tasks SET status = 'succeeded', finished = ? WHERE id = ?", end, id)
        store.write(
            "INSERT INTO attempts (task, attempt, worker, pool, start, millicpus, gpus, complete) "
            "VALUES (?, 1, 'w', 'p', ?, 1000, 0, ?)",
            *(id, start, end),
        )
    store.commit()


def test_jobs_add_up_to_the_demand_and_a_burst_ends_before_the_load_beneath_it(store, tmp_path):
    watch(store, 100, {100: 0, 110: 4, 120: 10, 150: 6, 200: 0})
    assert spans(tmp_path) == [(110, 90, 4), (120, 80, 2), (120, 30, 4)]


def test_no_demand_is_counted_while_no_controller_ran(store, tmp_path):
    watch(store, 100, {100: 4}, stop=160)
    watch(store, 5000, {5000: 4, 5040: 0})
    assert spans(tmp_path) == [(100, 60, 4), (5000, 40, 4)]


def test_after_a_crash_demand_ends_at_the_last_sample(store, tmp_path):
    watch(store, 100, {100: 4, 130: 2})
    watch(store, 5000, {5000: 0}, stop=6000)
    assert spans(tmp_path) == [(100, 30, 2), (100, 30, 2)]


def test_demand_holds_until_the_last_sign_of_a_controller_that_crashed(store, tmp_path):
    watch(store, 100, {100: 4})
    store.emit(Event.CONTROLLER_CRASHED, 1, 5000, "400.0")
    watch(store, 5000, {5000: 0}, stop=6000)
    assert spans(tmp_path) == [(100, 300, 4)]


def test_demand_that_still_stands_runs_to_the_pools_last_reading(store, tmp_path):
    watch(store, 100, {100: 4, 700: 4})
    assert spans(tmp_path) == [(100, 600, 4)]


def test_a_task_pools_samples_are_not_jobs_and_an_empty_record_says_so(store, tmp_path):
    watch(store, 100, {100: 4, 200: 0}, workload="tasks")
    with pytest.raises(InputError, match="no task and no demand on a Spark pool"):
        read_log(tmp_path)


def test_a_task_comes_after_its_parent_even_if_it_was_written_before_it(store, tmp_path):
    record_tasks(store, ({"awaits": (0,)}, 10, 13), ({"member_of": (0,)}, 1, 9))
    assert [(job.run_time, job.parents) for job in read_log(tmp_path).jobs] == [(8, ()), (3, (0,))]
    assert [job.arrival for job in read_log(tmp_path, arrive="start").jobs] == [0, 9]
    assert len(read_log(tmp_path, limit=1).jobs) == 1


@pytest.mark.parametrize(
    ("members", "waiters", "kept"), [(500, 500, EDGES_A_TASK), (500, 3, 500), (3, 500, 3)]
)
def test_a_gate_is_whole_unless_wide_on_both_sides_and_then_keeps_what_ended_last(
    store, tmp_path, members, waiters, kept
):
    first = [({"member_of": (0,)}, 1, 2 + number) for number in range(members)]
    record_tasks(store, *first, *[({"awaits": (0,)}, 900, 901)] * waiters)
    later = read_log(tmp_path).jobs[members:]
    assert {job.parents for job in later} == {tuple(range(members - kept, members))}


def test_a_folder_that_another_host_owns_is_refused(store, tmp_path):
    (tmp_path / OWNER_FILE).write_text(json.dumps(Owner("another-host", 1, "http://127.0.0.1:1")._asdict()))
    with pytest.raises(UnreachableError, match="process 1 on another-host"):
        read_log(tmp_path)
