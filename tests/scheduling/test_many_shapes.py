"""Work whose tasks all differ is placed and planned as if each had been looked at."""

from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.units import GB, MB
from slotwise.scheduling.lines import Line
from slotwise.scheduling.queues import MOST_APART
from tests.scheduling.cluster import Cluster, worker


def different(count, megabytes=6000, **keys):
    return [{"name": f"kind{n}", "memory": f"{megabytes + n}MB"} | keys for n in range(count)]


def test_a_small_task_far_behind_large_ones_gets_the_room_that_comes_free():
    cluster = Cluster(worker(cpus=8, memory="10GB"), most=9)
    cluster.scheduler.expect_workers(frozenset({"main"}))
    small, _ = cluster.submit_all({"memory": "2GB"}, {"memory": "8GB"})
    *_, last = cluster.submit_all(*different(2000), {"memory": "1GB"})
    assert last not in cluster.running
    cluster.end(small)
    assert last in cluster.running


def test_demand_stays_short_and_yet_has_every_task_and_every_sort():
    cluster = Cluster(worker(cpus=1, memory="16GB"), worker(cpus=1, memory="1GB", pool="gpu", gpus=1), most=9)
    cluster.submit_all({}, {"gpus": 1})
    tasks = cluster.submit_all(*different(3000), {"gpus": 1})
    demand = [each for _, each in cluster.scheduler.placement.demand()]
    assert len(demand) < MOST_APART + 20
    assert sum(each.count for each in demand) == len(tasks)
    assert [each.count for each in demand if each.need.gpus] == [1]
    asked = sum(each.count * (each.need.memory or 0) for each in demand)
    assert abs(asked - sum((6000 + n) * MB for n in range(3000))) < MB


def test_a_task_far_back_starts_with_what_has_been_learned_since_it_came():
    cluster = Cluster(worker(cpus=1, memory="64GB"), memory="auto")
    first, *_, last = cluster.submit_all(*different(2 * MOST_APART, 32_000, name="same"))
    cluster.end(first, peak=GB)
    while last not in cluster.running:
        cluster.end(cluster.running[0], peak=GB)
    assert last.given.memory < 2 * GB


@given(st.permutations(range(300)), st.data())
def test_a_line_finds_what_a_walk_would(ranks, data):
    line, sizes = Line(), {rank: rank * 37 % 101 for rank in ranks}
    for rank in ranks:
        line.add(rank, sizes[rank], rank + 0.5)
    for rank in ranks[: data.draw(st.integers(0, 300))]:
        line.remove(rank) if rank % 3 else line.resize(rank, 100)
        sizes.pop(rank) if rank % 3 else sizes.update({rank: 100})
    after, most = data.draw(st.integers(-1, 300)), data.draw(st.integers(0, 100))
    walked = min((rank + 0.5 for rank, size in sizes.items() if rank > after and size <= most), default=None)
    assert line.first(after, most) == walked
