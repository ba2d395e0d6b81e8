from dataclasses import replace

import pytest

from slotwise.model.errors import InputError
from slotwise.model.units import DAY, GB, HOUR
from slotwise.replay.logs import read_log
from slotwise.replay.ticks import Ticks
from slotwise.store.database import Store
from slotwise.store.folder import StateFolder
from tests.replay.replays import job, mixed_jobs, recorded, replay
from tests.support import shared

AUTO = {"idle_timeout": "auto"}
POLICIES = [AUTO, {"idle_timeout": 45}, {"policy": "spyt", "sliding_window_size": 3}]


def test_a_worker_is_paid_from_its_request_to_the_last_tasks_end():
    figures = replay([job(0, 100)], price=36, scaling={"idle_timeout": 500, "wait_price": 2})
    assert (figures.worker_seconds, figures.floor, figures.waste) == (160, 100, 60)
    assert (figures.mean_wait, figures.p95_wait, figures.makespan) == (60, 60, 160)
    assert (figures.loss, figures.cost, figures.memory_quality) == (60 + 2 * 60, 1.6, None)


def test_demand_brings_a_tick_forward_and_release_waits_for_the_period():
    figures = replay([job(0, 5), job(1003, 5)])
    assert figures.total_wait == 120
    assert figures.worker_seconds == 70 + 65


def test_a_wide_job_becomes_whole_workers_and_one_task_for_the_rest(tmp_path):
    figures = replay([job(0, 100, cpus=10, memory=10 * GB)], tmp_path, memory="8GB")
    assert (figures.tasks, figures.floor) == (3, 300)
    sizes = recorded(tmp_path, "SELECT millicpus, memory FROM attempts")
    assert sizes == [(4000, 4 * GB), (4000, 4 * GB), (2000, 2 * GB)]


def test_a_task_arrives_after_all_of_its_parents():
    figures = replay([job(0, 100, cpus=8), job(0, 10), job(5, 50, parents=(0, 1))])
    assert (figures.makespan, figures.floor, figures.total_wait) == (210, 30 + 180 + 50, 180)


def test_a_logged_run_time_stands_past_the_requested_time():
    figures = replay([job(0, 500, time=10)])
    assert (figures.makespan, figures.failed_attempts) == (560, 0)


def test_an_attempt_short_of_memory_fails_at_its_end_and_is_retried_with_more():
    figures = replay([job(0, 100, memory=GB, peak=3 * GB, granted=4 * GB)], memory="8GB")
    assert (figures.tasks, figures.failed_attempts, figures.makespan) == (1, 2, 360)
    assert figures.memory_quality == pytest.approx(3 / (1 + 2 + 4))


def test_what_completed_with_its_request_completes_with_it_again():
    jobs = read_log(shared("../cases/replay") / "completed-over-request.psv").jobs
    assert jobs[0].peak > jobs[0].memory
    figures = replay(jobs, memory="8GB")
    assert (figures.attempts, figures.failed_attempts) == (1, 0)


def test_a_task_that_may_grow_asks_for_its_peak_half_way_and_counts_at_each_size(tmp_path):
    jobs = [job(0, 100, memory=GB, peak=3 * GB, granted=4 * GB)]
    figures = replay(jobs, tmp_path, memory="8GB", scheduler={"grow_in_place": True})
    assert (figures.attempts, figures.makespan, figures.memory_quality) == (1, 160, pytest.approx(3 / 2.5))
    assert recorded(tmp_path, "SELECT grown_from, memory FROM attempts") == [(GB, 4 * GB)]


def test_a_task_with_no_room_to_grow_fails_at_its_end():
    jobs = [job(0, 100, memory=GB, peak=2 * GB, granted=2 * GB), job(0, 100, memory=7 * GB)]
    figures = replay(jobs, memory="8GB", max_workers=1, scheduler={"grow_in_place": True})
    assert (figures.tasks, figures.failed_attempts, figures.makespan) == (2, 1, 260)


def test_a_pool_without_memory_ignores_requests_and_peaks():
    figures = replay([job(0, 100, memory=GB, peak=3 * GB)], scheduler={"memory": "auto"})
    assert (figures.failed_attempts, figures.memory_quality) == (0, None)


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (job(0, 10, memory=9 * GB), "asks for more memory"),
        (job(0, 10, memory=GB, peak=9 * GB, granted=9 * GB), "uses more memory"),
        (job(0, 10, time=2 * HOUR), "asks for more time"),
        (job(0, 2 * HOUR), "outlasts"),
    ],
)
def test_a_task_that_no_pool_can_hold_is_left_out_with_its_dependents(first, reason):
    jobs = [first, job(0, 10), job(1, 10, parents=(0, 1)), job(1, 10, parents=(2,))]
    figures = replay(jobs, memory="8GB", lifetime="1h")
    assert (figures.tasks, figures.left_out, figures.floor) == (1, 3, 10)
    assert [count for why, count in figures.left_out_reasons.items() if reason in why] == [1]


def test_a_replay_ends_although_its_tasks_can_never_start(monkeypatch):
    monkeypatch.setattr("slotwise.replay.simulator._MOST_FRUITLESS_STEPS", 200)
    hourly = [{"cron": "0 * * * *", "min_workers": 1}]
    figures = replay([job(0, 10)], controller={"max_cost_per_hour": 0.5}, schedules=hourly)
    assert (figures.tasks, figures.left_out) == (0, 1)
    assert "max_cost_per_hour" in next(iter(figures.left_out_reasons))


def test_the_budget_bounds_the_workers():
    figures = replay([job(0, 100, cpus=16)], controller={"max_cost_per_hour": 2})
    assert figures.makespan == 260


def test_a_task_waits_for_the_schedule_that_allows_a_worker():
    schedules = [{"cron": "0 8 * * *", "max_workers": 5}, {"cron": "0 18 * * *", "max_workers": 0}]
    assert replay([job(0, 100)], schedules=schedules).total_wait == 8 * HOUR + 60


def test_the_provider_the_mode_and_spark_make_no_difference():
    spark = {
        "mode": "observe",
        "provider": {"kind": "ytsaurus", "proxy": "http://127.0.0.1:1", "operation": "*workers"},
        "spark": {"master_ui": "http://127.0.0.1:1"},
    }
    assert replay(mixed_jobs(1, 30), **spark) == replay(mixed_jobs(1, 30))


def test_tasks_short_enough_to_queue_at_their_worker_all_run_once():
    jobs = [job(0, 0.01)] * 200 + [job(0, 30)] * 4 + [job(0, 0.01)] * 50
    figures = replay(jobs, max_workers=1)
    assert (figures.tasks, figures.attempts) == (254, 254)


@pytest.mark.parametrize("scaling", POLICIES)
def test_ticks_follow_events_and_not_days(scaling, monkeypatch):
    ticks, tick = [], Ticks._tick
    monkeypatch.setattr(Ticks, "_tick", lambda *arguments: (ticks.append(1), tick(*arguments)))
    assert replay([job(0, 30 * DAY), job(900 * DAY, 5)], scaling=scaling).tasks == 2
    assert len(ticks) < 100


@pytest.mark.parametrize("scaling", POLICIES)
@pytest.mark.parametrize("bounded", [False, True])
def test_skipping_ticks_changes_nothing(scaling, bounded, monkeypatch):
    bounds = {
        "max_workers": 5,
        "lifetime": "2h",
        "schedules": [{"cron": "0 * * * *", "min_workers": 2}, {"cron": "20 * * * *"}],
        "others": {"small": {"cpus": 1, "price": 0.4, "max_workers": 2, "boot_time": 25, "period": 7}},
    }
    settings = {"scaling": scaling} | (bounds if bounded else {})
    skipping, tick = replay(mixed_jobs(2), **settings), Ticks._tick
    monkeypatch.setattr(Ticks, "_tick", lambda ticks, *rest: (tick(ticks, *rest), ticks.tick_when_due()))
    assert replay(mixed_jobs(2), **settings) == skipping


@pytest.mark.parametrize(
    "change", [{"run_time": 9000}, {"run_time": 700}, {"peak": 7 * GB, "granted": 7 * GB}]
)
def test_nothing_peeks_at_a_tasks_run_time_or_peak(change, tmp_path):
    jobs = mixed_jobs(3)
    jobs[60] = replace(jobs[60], kind="odd", cpus=1, run_time=2000)
    changed = [*jobs[:60], replace(jobs[60], **change), *jobs[61:]]
    states = tmp_path / "one", tmp_path / "other"
    for state, log in zip(states, (jobs, changed), strict=True):
        replay(log, state, memory="8GB", scaling=AUTO, scheduler={"memory": "auto"})
    # A peak shows half-way through the run.
    shown = "(start + complete) / 2" if "peak" in change else "complete"
    first_end = f"SELECT min({shown}) FROM attempts JOIN tasks ON id = task WHERE name = 'odd'"
    end = min(recorded(state, first_end)[0][0] for state in states)

    def decisions(state, until):
        return [
            recorded(state, "SELECT * FROM events WHERE time < ?", until),
            recorded(state, "SELECT * FROM decisions WHERE time < ?", until),
            recorded(
                state,
                "SELECT task, worker, start, coalesce(grown_from, memory) FROM attempts WHERE start < ?",
                until,
            ),
        ]

    assert len(decisions(states[0], end)[2]) > 70
    assert decisions(states[0], end) == decisions(states[1], end)
    assert decisions(states[0], end + DAY) != decisions(states[1], end + DAY)


def test_the_store_agrees_with_the_figures(tmp_path):
    figures = replay(mixed_jobs(4), tmp_path, memory="8GB")
    assert figures == replay(mixed_jobs(4), memory="8GB")
    assert recorded(tmp_path, "SELECT status, count(*) FROM tasks GROUP BY 1") == [
        ("succeeded", figures.tasks)
    ]
    assert recorded(tmp_path, "SELECT count(cause) FROM attempts") == [(figures.failed_attempts,)]
    [(paid, left)] = recorded(tmp_path, "SELECT sum(stopped - requested), sum(stopped IS NULL) FROM workers")
    assert (paid, left) == (pytest.approx(figures.worker_seconds), 0)


def test_a_second_replay_follows_the_first_and_uses_what_it_learned(tmp_path):
    jobs = [job(0, 100, memory=8 * GB, peak=GB // 5)] * 20
    first, second = (replay(jobs, tmp_path, memory="64GB", scheduler={"memory": "auto"}) for _ in range(2))
    assert second.memory_quality > 0.8 > first.memory_quality
    times = recorded(tmp_path, "SELECT time FROM events ORDER BY number")
    assert times == sorted(times)


def test_a_real_runs_state_folder_is_refused_and_left_as_it_is(tmp_path):
    store = Store.open(tmp_path)
    store.put("controller", 1)
    store.commit()
    store.close()
    before = (tmp_path / "state.db").read_bytes()
    with pytest.raises(InputError, match="state of a real run"):
        replay([job(0, 1)], tmp_path)
    assert (tmp_path / "state.db").read_bytes() == before


def test_a_folder_in_use_is_refused(tmp_path):
    folder = StateFolder(tmp_path)
    with pytest.raises(InputError, match="in use"):
        replay([job(0, 1)], tmp_path)
    folder.release()


def test_a_log_that_would_make_too_many_tasks_is_refused():
    with pytest.raises(InputError, match="more than 5,000,000 tasks"):
        replay([job(0, 1, cpus=1e11)])


def test_replacements_for_expiring_workers_are_up_before_they_are_needed():
    jobs = [job(0, 500, time=510) for _ in range(18)]
    figures = replay(jobs, cpus=1, boot_time=200, lifetime="30m", scheduler={"max_running": 2})
    assert figures.makespan == 200 + 9 * 500


@pytest.mark.parametrize("seed", [3, 4, 8])
def test_asking_ahead_is_the_same_with_ticks_skipped(seed, monkeypatch):
    settings = {"lifetime": "1h", "scheduler": {"max_running": 3}}
    skipping, tick = replay(mixed_jobs(seed), **settings), Ticks._tick
    monkeypatch.setattr(Ticks, "_tick", lambda ticks, *rest: (tick(ticks, *rest), ticks.tick_when_due()))
    assert replay(mixed_jobs(seed), **settings) == skipping


def test_one_long_run_does_not_cost_its_kinds_short_tasks_their_workers(tmp_path):
    replay([job(0, 1000), *[job(2000, 10)] * 100], tmp_path, cpus=1, max_workers=1, lifetime="20m")
    assert recorded(tmp_path, "SELECT count(DISTINCT worker), count(*) FROM attempts WHERE task > 1") == [
        (1, 100)
    ]


def test_a_long_task_among_short_ones_succeeds_on_its_retry(tmp_path):
    jobs = [*[job(0, 10)] * 100, job(0, 1000)]
    replay(jobs, tmp_path, cpus=1, max_workers=1, lifetime="20m")
    ended = "SELECT status, (SELECT count(*) FROM attempts WHERE task = id) FROM tasks WHERE id = 101"
    assert recorded(tmp_path, ended) == [("succeeded", 2)]


def test_gpus_are_replayed_and_other_resources_are_named(tmp_path):
    rows = [
        f"{n}|u|COMPLETED|2026-01-05T09:00:00|01:00:00|cpu=4,gres/gpu=1,license/matlab=1" for n in range(8)
    ]
    (tmp_path / "jobs").write_text("\n".join(["JobID|User|State|Submit|Elapsed|AllocTRES", *rows]))
    log = read_log(tmp_path / "jobs")
    assert replay(log.jobs, cpus=32, gpus=1, boot_time=0).worker_seconds == pytest.approx(8 * 3600, rel=0.01)
    assert replay(log.jobs, cpus=32).left_out_reasons == {
        "asks for GPUs, and no pool that fits it has them": 8
    }
    assert replay([job(0, 100, cpus=4, gpus=4)], gpus=2).tasks == 2
    assert ["license/matlab" in note for note in log.notes] == [True]
