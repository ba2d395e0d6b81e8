from tests.scheduling.cluster import Cluster, worker


def pipeline(cluster, samples, **merge):
    each = {"sample": [f"S{number}" for number in range(samples)]}
    tasks = cluster.submit_all(
        {"name": "align", "each": each, "command": "a {sample}"},
        {"name": "sort", "each": each, "command": "s {sample}", "after_each": ["align"]},
        {"name": "call", "each": each, "command": "c {sample}", "after_each": ["sort"]},
        {"name": "merge", "after": ["call"], **merge},
    )
    return tasks[:samples], tasks[samples : 2 * samples], tasks[2 * samples : -1], tasks[-1]


def test_a_step_waits_only_for_its_own_sample():
    cluster = Cluster()
    align, sort, _, _ = pipeline(cluster, 2)
    cluster.end(align[1])
    assert cluster.running == [align[0], sort[1]]


def test_one_bad_sample_stops_only_its_own_chain_and_the_skipped_say_why():
    cluster = Cluster()
    align, sort, call, merge = pipeline(cluster, 50)
    cluster.end(align[1], 1)
    while cluster.running:
        cluster.end(cluster.running[0])
    assert {task for task in cluster.ends if cluster.status(task) == "skipped"} == {sort[1], call[1], merge}
    assert cluster.reason(merge) == 'it comes after task 2 ("align"), which failed'
    assert not cluster.scheduler.tasks


def test_allow_failed_runs_once_all_before_it_have_ended_either_way():
    cluster = Cluster()
    align, sort, call, merge = pipeline(cluster, 2, allow_failed=True)
    cluster.end(align[0], 1)
    cluster.end(align[1])
    cluster.end(sort[1])
    assert merge.worker is None
    cluster.end(call[1])
    assert merge.worker


def test_a_retry_keeps_its_dependents_waiting():
    cluster = Cluster()
    first, second = cluster.submit_all({"name": "a", "retries": 1}, {"after": ["a"]})
    cluster.end(first, 1)
    assert cluster.running == [first]
    cluster.end(first)
    assert cluster.running == [second]


def test_a_very_long_chain_is_skipped_to_its_end():
    cluster = Cluster(worker(cpus=1))
    tasks = cluster.submit_all({"name": "0"}, *({"name": f"{n + 1}", "after": [f"{n}"]} for n in range(3000)))
    cluster.end(tasks[0], 1)
    assert cluster.status(tasks[-1]) == "skipped"
