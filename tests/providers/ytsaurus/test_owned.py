from dataclasses import replace

import pytest

from slotwise.model.jobs import JobState, Reading
from slotwise.model.units import GB
from slotwise.providers.protocol import OverQuotaError, RefusedError, UnavailableError


def started(site, slots, **settings):
    provider = site.provider(start={}, **settings)
    provider.resize(slots, [], list)
    site.settle()
    return provider, list(site.cluster.operations.values())[-1]


@pytest.mark.parametrize("archive", [True, False])
def test_nothing_is_started_until_a_worker_is_wanted(site, archive):
    site.cluster.archive = archive
    provider = site.provider(start={})
    assert provider.observe() == Reading(slots=0, running=0, job_count=8)
    provider.check()
    provider.resize(0, [], list)
    assert site.proxy.changes() == []


def test_the_spec_comes_from_the_pool_and_only_the_vault_has_its_secrets(site):
    start = {"pool": "etl", "docker_image": "img", "spec": {"weight": 2}, "task": {"environment": {"B": "2"}}}
    site.provider(start=start, pool_tree="gpu").resize(2, [], list)
    [operation] = site.cluster.operations.values()
    task = operation.spec["tasks"]["workers"]
    assert (operation.spec["pool"], operation.spec["weight"]) == ("etl", 2)
    assert operation.limits == {"gpu": {"user_slots": 2}}
    assert [task[key] for key in ("cpu_limit", "memory_limit", "job_count", "docker_image")] == [
        2,
        4 * GB,
        8,
        "img",
    ]
    assert task["environment"] == {"A": "é", "B": "2"}
    assert operation.vault == {"TOKEN": "s3cret"}
    assert "s3cret" not in str(operation.spec) + str(site.journal)


def test_a_new_controller_adopts_the_operation(site):
    _, operation = started(site, 2)
    provider = site.provider(start={})
    assert provider.observe().running == 2
    provider.resize(0, list(operation.running), list)
    provider.resize(1, [], list)
    assert (len(site.cluster.operations), len(operation.running)) == (1, 1)


def test_an_operation_with_no_notes_and_no_digest_of_its_secrets_is_managed_and_renewed_at_zero(site):
    _, old = started(site, 2)
    site.journal.clear()
    old.spec["annotations"] = {"slotwise_launch": old.spec["annotations"]["slotwise_launch"]}
    provider = site.provider(start={})
    assert provider.observe().running == 2
    provider.resize(3, [], list)
    assert len(old.running) == 3
    provider.resize(0, list(old.running), list)
    _, new = started(site, 1)
    assert (old.state, len(new.running)) == ("aborted", 1)


def test_a_start_that_timed_out_is_found_and_not_repeated(site):
    site.proxy.lose_reply("start_operation")
    provider, _ = started(site, 2)
    assert site.proxy.changes() == ["start_operation"]
    assert provider.observe().running == 2


@pytest.mark.parametrize(
    ("code", "error"), [(3, UnavailableError), (202, OverQuotaError), (901, RefusedError)]
)
def test_a_start_that_failed_says_how(site, code, error):
    site.proxy.fail("start_operation", status=400, code=code)
    with pytest.raises(error):
        started(site, 1)
    assert site.proxy.changes() == ["start_operation"]


def test_the_job_count_follows_max_workers_up_and_never_down(site):
    _, operation = started(site, 2, max_workers=2)
    larger = site.provider(start={}, max_workers=5)
    assert larger.observe().job_count == 5
    larger.resize(4, [], list)
    assert (operation.job_count("workers"), len(operation.running)) == (5, 4)
    site.provider(start={}, max_workers=3).resize(5, [], list)
    assert site.proxy.changes().count("patch_operation_spec") == 1


def test_a_server_too_old_to_raise_the_job_count_says_what_to_do(site):
    site.cluster.recent = False
    _, operation = started(site, 1, max_workers=2)
    larger = site.provider(start={}, max_workers=5)
    larger.resize(2, [], list)
    with pytest.raises(RefusedError, match="too old"):
        larger.resize(3, [], list)
    assert operation.user_slots == 2


def test_an_operation_that_ended_is_started_again(site):
    provider, operation = started(site, 1)
    jobs = list(operation.running)
    site.cluster.finish(operation, "failed")
    reading = provider.observe(jobs)
    assert (reading.slots, reading.jobs[0].state) == (0, JobState.ENDED)
    assert provider.resize(2, jobs, list) == jobs
    assert provider.observe().running == 2


def test_a_new_size_takes_effect_when_the_pool_next_grows_from_zero(site):
    provider, old = started(site, 1)
    site.launch = replace(site.launch, size=site.launch.size._replace(memory=8 * GB))
    provider.resize(2, [], list)
    assert len(old.running) == 2
    provider.resize(0, list(old.running), list)
    _, new = started(site, 1)
    assert (old.state, new.spec["tasks"]["workers"]["memory_limit"]) == ("aborted", 8 * GB)


def test_a_new_secret_takes_effect_when_the_pool_next_grows_from_zero(site):
    provider, old = started(site, 1)
    provider.resize(0, list(old.running), list)
    site.launch = replace(site.launch, secrets={"TOKEN": "new"})
    _, new = started(site, 1)
    assert (old.state, new.vault) == ("aborted", {"TOKEN": "new"})


def test_a_guess_at_a_secret_cannot_be_checked_against_the_spec(site):
    _, first = started(site, 1)
    site.cluster.finish(first, "aborted")
    site.journal.clear()
    _, second = started(site, 1)
    assert first.vault == second.vault
    assert first.spec != second.spec


def test_a_busy_worker_keeps_an_outdated_operation_whose_new_jobs_fail(site):
    provider, old = started(site, 2)
    busy, failing = old.running.values()
    site.launch = replace(site.launch, secrets={"TOKEN": "new"})
    provider.observe()
    site.cluster.fail_job(failing, 10_000, "refused")
    site.settle()
    provider.observe()
    provider.resize(3, [], list)
    began = site.clock.monotonic()
    provider.resize(4, [], list)
    assert site.clock.monotonic() == began
    provider.resize(4, list(old.running), lambda jobs: set(jobs) - {busy.id})
    assert (busy.state, old.suspended, len(site.cluster.operations)) == ("running", False, 1)


@pytest.mark.parametrize("archive", [True, False])
@pytest.mark.parametrize("has_forerunner", [True, False])
def test_a_forgotten_alias_is_not_read_as_zero_jobs(site, archive, has_forerunner):
    site.cluster.archive = archive
    if has_forerunner:
        site.cluster.finish(started(site, 1)[1], "aborted")
    provider, _ = started(site, 2)
    site.cluster.connected = False
    assert provider.observe().running == site.provider(start={}).observe().running == 2
    site.journal.clear()
    with pytest.raises(UnavailableError, match="reconnecting"):
        site.provider(start={}).observe()


def test_a_reconnect_that_ends_between_two_requests_is_not_read_as_zero_jobs(site):
    started(site, 2)
    site.journal.clear()
    site.cluster.connected = False
    site.proxy.before("get", lambda: setattr(site.cluster, "connected", True))
    assert site.provider(start={}).observe().running == 2


def test_an_operation_is_started_without_the_right_to_read_the_schedulers_state(site):
    site.proxy.fail("get", status=400, code=901, times=99)
    assert len(started(site, 2)[1].running) == 2


@pytest.mark.parametrize("tree", [None, "default"])
def test_a_pool_that_offloads_adds_no_jobs(site, tree):
    site.cluster.offloads_to = ("cloud",)
    assert len(started(site, 2, pool_tree=tree)[1].running) == 2


@pytest.mark.parametrize("tree", [None, "default"])
def test_an_operation_in_several_trees_counts_them_all_and_reaches_zero(site, tree):
    site.cluster.offloads_to, site.cluster.recent = ("cloud",), False
    provider, operation = started(site, 2, pool_tree=tree)
    *idle, busy = operation.running
    assert (provider.observe().slots, operation.running[busy].tree) == (4, "cloud")
    provider.resize(1, idle, list)
    site.settle()
    assert list(operation.running) == [busy]
    provider.resize(3, [], list)
    assert operation.limits == {"default": {"user_slots": 2}, "cloud": {"user_slots": 1}}
    provider.resize(0, list(operation.running), list)
    site.settle()
    assert (provider.observe().slots, operation.running, site.cluster.preempted()) == (0, {}, [])
