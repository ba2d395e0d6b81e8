import pytest

from slotwise.model.units import GB, HOUR
from tests.records.page.records import Records, text_of

NONE = "Advice The records suggest no change."


def advice(*attempts, tasks=4, **request):
    records = Records()
    for _ in range(tasks):
        records.task("align", *attempts, **request)
    return text_of(records.report(), "advice")


def test_memory_that_is_asked_for_and_never_used_is_named_with_a_better_size():
    found = advice({"peak_memory": 3 * GB}, asks=32 * GB)
    assert "align asks for 32 GB and never used more than 3 GB, in 4 measured attempts" in found
    assert "Set memory to 4GB" in found


@pytest.mark.parametrize(
    ("attempt", "asked"),
    [
        pytest.param({"peak_memory": 20 * GB}, {"asks": 32 * GB}, id="mostly used"),
        pytest.param({}, {"asks": 32 * GB}, id="not measured"),
        pytest.param({"peak_memory": GB, "run_time": 0.1}, {"asks": 32 * GB}, id="too short to sample"),
        pytest.param({"peak_memory": GB, "cause": "exit"}, {"asks": 32 * GB}, id="never succeeded"),
        pytest.param({"peak_memory": GB, "memory": 8 * GB}, {"learn": True}, id="learned"),
        pytest.param({"peak_memory": GB, "memory": 8 * GB}, {"asks": 32 * GB}, id="only a hint"),
        pytest.param({"peak_memory": GB}, {}, id="no limit"),
    ],
)
def test_less_memory_is_not_advised_without_evidence(attempt, asked):
    assert advice(attempt, **asked) == NONE


def test_one_memory_kill_outweighs_low_peaks():
    records = Records()
    for cause in [None] * 9 + ["memory"]:
        records.task("align", {"peak_memory": GB, "cause": cause}, asks=32 * GB)
    assert text_of(records.report(), "advice") == NONE


def test_repeated_escalations_suggest_a_higher_start_unless_the_size_is_learned():
    attempts = {"cause": "memory", "memory": GB}, {"memory": 8 * GB, "peak_memory": 4 * GB}
    found = advice(*attempts, asks=GB)
    assert "ran out of memory on the first attempt in 4 of 4 tasks, and lost 6m40s" in found
    assert "Start memory at 5GB" in found
    assert advice(*attempts, asks=GB, learn=True) == NONE


def test_time_limits_that_are_hit_or_nearly_hit_are_named():
    killed, retried = {"cause": "time", "time": 100}, {"time": 1000, "run_time": 480}
    assert "took up to 8m. Start time at 10m" in advice(killed, retried)
    assert "has used up to 95% of its time limit" in advice({"time": 100, "run_time": 95})
    assert advice({"time": 200}) == advice({"time": 50}) == NONE


def test_cpus_that_stay_idle_are_named():
    assert "asks for 8 CPUs and never used more than 1.5" in advice({"millicpus": 8000, "cpu_time": 150})
    assert advice({"millicpus": 8000, "cpu_time": 700}) == NONE
    assert advice({"millicpus": 8000}) == NONE


def test_a_single_thread_on_two_cpus_is_advised_to_take_one():
    assert "Set cpus to 1," in advice({"millicpus": 2000, "cpu_time": 98})


def test_lost_workers_are_named_once_they_repeat():
    assert "lost its worker in 4 of 8 attempts" in advice({"cause": "lost"}, {})
    assert advice({"cause": "lost"}, {}, tasks=1) == NONE


def pool_advice(busy_hours, boot=0, **pool):
    records = Records()
    records.pool(**pool)
    for _ in range(3):
        records.worker(0, boot, 10 * HOUR, price=2)
    records.sample(boot, 3, 3, 3)
    records.sample(busy_hours * HOUR, 3, 3, 0)
    records.sample(10 * HOUR, 0, 0, 0)
    return text_of(records.report(), "advice")


def test_idle_and_booting_workers_are_priced():
    assert "Pool main spent 60% of its paid time idle, which cost about 36" in pool_advice(4)
    assert "Lower min_workers from 3" in pool_advice(4, min_workers=3)
    assert "spent 50% of its paid time waiting for workers to boot" in pool_advice(10, boot=5 * HOUR)
    assert pool_advice(9) == NONE
