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
    site.journal.clear()
    provider = site.provider(start={})
    assert provider.observe().running == 2
    provider.resize(0, list(operation.running), list)
    provider.resize(1, [], list)
    assert (len(site.cluster.operations), len(operation.running)) == (1, 1)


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
