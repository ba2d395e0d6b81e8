"""Applications with no cap, and others that need care, against a scripted master."""

import pytest

from slotwise.controller import operator
from slotwise.model.status import Topic
from slotwise.records.metrics import exposition
from slotwise.workloads.spark.workers import DRAIN_DEADLINE
from tests.workloads.spark.site import BOOT
from tests.workloads.spark.test_holds import SERVICE, dynamic, shuffle_on


def live(site, app, seconds, boot=BOOT, until=lambda: False):
    """Workers come `boot` seconds after they were asked for, and the application takes each."""
    due = []
    for second in range(0, seconds, 2):
        site.tick(after=2)
        app.seconds += 2
        booting = site.jobs["main"].booting
        due = due[:booting] + [second + boot] * (booting - len(due))
        while due and due[0] <= second:
            due.pop(0)
            site.master.run_executor(app, *site.boot())
        if until():
            return True
    return False


def topics(site):
    return {note.code: note.count for note in site.pool().applications}


def metric(site, name):
    text = exposition(operator.status(site.controller), site.controller.store, 0).decode()
    return float(text.partition(f'\nslotwise_pool_{name}{{pool="main"}} ')[2].split()[0])


@pytest.mark.parametrize(("boot", "most", "needed", "held"), [(10, 8, 3, 3), (90, 8, 3, 4), (90, 40, 40, 40)])
def test_a_barrier_job_gets_its_workers_within_sparks_patience_and_few_more(site, boot, most, needed, held):
    site.configure(max_workers=most, boot_time=boot)
    app = site.master.add_application(awaits_slots=True)
    assert live(site, app, 585, boot, until=lambda: len(site.alive()) >= needed)
    assert topics(site).keys() <= {Topic.BARRIER, Topic.WAITING}
    assert "held_idle" not in site.pool().kept_codes.values()
    live(site, app, 14, boot)  # Until Spark's next check.
    app.awaits_slots, app.tasks = False, needed
    live(site, app, 2 * boot, boot)
    assert site.pool().slots == held


def test_an_application_whose_driver_cannot_be_read_grows_to_half_the_pool_and_is_named(site):
    site.configure()
    app = site.master.add_application(driver_link="none")
    live(site, app, 20)
    assert (site.pool().slots, metric(site, "unreadable_drivers")) == (1, 1)
    assert "spark.ui.enabled" in site.notes()
    live(site, app, 300)
    assert site.pool().slots == 4


@pytest.mark.parametrize("first_task", [None, 0.1])
def test_no_worker_is_bought_for_a_short_job_of_an_uncapped_application(site, first_task):
    site.configure()
    app = site.master.add_application()
    site.master.run_executor(app, *site.boot())
    for _ in range(5):
        app.tasks, app.task_seconds = 200, first_task
        live(site, app, 4)
        app.tasks = 0
        live(site, app, 40)
    assert site.pool().slots == 1


def test_an_uncapped_application_gets_one_worker_and_then_what_its_lasting_work_can_use(site):
    site.configure()
    app = site.master.add_application(tasks=12)
    site.tick()
    assert site.pool().slots == 1
    live(site, app, 90)
    assert site.pool().slots == 6


def test_requests_for_a_job_that_has_ended_are_withdrawn(site):
    site.configure()
    app = site.master.add_application(tasks=200, task_seconds=60)
    site.master.run_executor(app, *site.boot())
    site.tick()
    assert site.pool().slots == 8
    app.tasks = 0
    site.tick()
    assert site.pool().slots == 1


def test_short_jobs_that_keep_an_uncapped_application_behind_do_get_it_workers(site):
    site.configure()
    app = site.master.add_application()
    site.master.run_executor(app, *site.boot())
    for _ in range(10):
        app.tasks, app.task_seconds = 200, 0.01
        live(site, app, 4)
        app.tasks = 0
        live(site, app, 2)
        if site.pool().slots > 1:
            return
    app.tasks = 200
    assert live(site, app, 4, until=lambda: site.pool().slots > 1)


def test_an_idle_uncapped_application_swallows_one_spare_and_is_named(site):
    site.configure(scaling={"idle_timeout": 0, "spare_workers": 3})
    app = site.master.add_application()
    live(site, app, 120)
    assert site.pool().slots == 1
    assert Topic.TAKES_SPARES in topics(site)
    assert metric(site, "held_idle_workers") == 1
    site.master.end_application(app)
    site.tick()
    assert site.pool().slots == 3


def test_an_application_that_the_master_caps_leaves_the_spares_alone(site):
    site.configure(scaling={"idle_timeout": 0, "spare_workers": 3})
    site.master.run_executor(site.master.add_application(), *site.boot())
    for _ in range(4):
        site.tick()
        site.boot(site.jobs["main"].booting)
    assert site.pool().slots == 4


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"tasks": 2}, {Topic.DEFAULT_PARALLELISM}),
        ({"tasks": 2, "conf": {"spark.default.parallelism": 2}}, set()),
        ({"tasks": 3}, set()),
        ({"conf": {"spark.executor.instances": 5}}, {Topic.IGNORED_INSTANCES}),
        ({"conf": {"spark.executor.instances": 5}, "max_cores": 4}, set()),
    ],
    ids=str,
)
def test_settings_that_keep_an_application_small_are_named(site, details, expected):
    site.configure()
    site.master.add_application(**details)
    site.tick()
    assert topics(site).keys() - {Topic.WAITING} == expected


def test_no_worker_is_started_for_an_application_that_holds_its_most(site):
    site.configure({"max_workers_per_application": 3})
    app = site.master.add_application(max_cores=16, executor_cores=2)
    live(site, app, 60)
    assert (site.pool().slots, topics(site)[Topic.WAITING]) == (3, 5)
    assert "max_workers_per_application" in site.notes()
    site.master.add_application(max_cores=4, executor_cores=2)
    site.tick()
    assert site.pool().slots == 5


def test_a_stream_keeps_only_the_workers_whose_output_its_batch_reads(site):
    site.configure(min_workers=3)
    app, workers = dynamic(site, conf=SERVICE, stages_in_job=2), site.boot(3)
    old, read, working = (shuffle_on(site, app, worker, seconds=100_000) for worker in workers)
    site.master.end_executor(old), site.master.end_executor(read)
    app.reads = [read, working]
    site.tick()
    site.configure()
    for app.job in range(30):
        site.tick()
    assert site.alive() == workers[1:]


def test_output_that_a_job_comes_to_need_again_stops_its_workers_release(site):
    site.configure()
    app, (worker, other) = dynamic(site, conf=SERVICE, stages_in_job=2), site.boot(2)
    site.master.end_executor(old := shuffle_on(site, app, worker, seconds=12))
    app.reads = [shuffle_on(site, app, other)]
    site.tick()
    assert site.pool().kept_codes[worker.job] == "shuffle_worth_keeping"
    app.reads, app.job = [old], 1
    app.stages_in_job = 3
    site.tick(after=7)
    assert worker.state == "ALIVE"


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_decommissioned_worker_stays_for_its_tasks_unless_a_bound_forces_it(site, is_forced):
    site.configure({"keep_shuffle": False})
    app, (worker,) = dynamic(site), site.boot()
    (executor := site.master.run_executor(app, worker)).running_tasks = 1
    worker.state = "DECOMMISSIONED"
    site.tick()
    site.tick(after=2 * DRAIN_DEADLINE)
    assert site.alive() == [worker]
    if is_forced:
        site.configure({"keep_shuffle": False}, max_workers=0)
    else:
        executor.running_tasks = 0
    site.tick(after=5)
    assert site.alive() == []


def test_a_login_goes_to_the_masters_own_pages_and_never_towards_a_driver(site, tmp_path):
    site.master.login = "Bearer opensesame"
    site.master.add_application(max_cores=4, executor_cores=2)
    site.configure()
    site.tick()
    assert "authorization_file" in site.pool().stale
    assert metric(site, "failed_readings_total") == 1
    (file := tmp_path / "login").write_text("\ufeffBearer opensesame\r\n")
    site.configure({"authorization_file": file})
    site.tick()
    assert (site.pool().stale, site.pool().slots) == ("", 2)
    assert any(path.startswith("/proxy/") for path in site.master.requests)
    assert {path.split("/")[1] for path in site.master.authorized} == {"json", "app"}

    file.write_text("Bearer open\nsesame")
    site.tick()
    assert "one line" in site.pool().stale and "sesame" not in site.pool().stale


@pytest.mark.parametrize(
    ("old", "new", "is_read"),
    [
        ("<td>0</td><td></td>", "<td></td>", True),
        ("<td>512</td>", "<td>512 MiB</td>", False),
        ("<tr>", "<tr id>", False),
    ],
    ids=["Spark 3.3", "another cell", "another row"],
)
def test_a_page_that_does_not_parse_is_unread_and_never_empty(site, monkeypatch, old, new, is_read):
    site.configure()
    app, (worker, unused) = dynamic(site, conf=SERVICE, stages_in_job=2), site.boot(2)
    shuffle_on(site, app, worker)
    page = site.master._application_page
    monkeypatch.setattr(site.master, "_application_page", lambda app: page(app).replace(old, new))
    site.tick()
    assert (unused.state == "DEAD") == is_read
