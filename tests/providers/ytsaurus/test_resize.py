from contextlib import suppress

import httpx
import pytest

from slotwise.model.errors import UnreachableError
from slotwise.providers.protocol import OverloadedError, RefusedError, UnavailableError

SHRINK = ["suspend_operation", "abort_job", "abort_job", "update_operation_parameters", "resume_operation"]


def test_growing_only_updates_the_slots_of_the_chosen_tree(site):
    operation = site.workers(0, pool_trees=["cloud", "physical"])
    assert site.provider(pool_tree="physical").resize(3, [], list) == []
    assert operation.limits == {"cloud": {"user_slots": 0}, "physical": {"user_slots": 3}}
    assert site.proxy.changes() == ["update_operation_parameters"]


def test_an_update_that_the_server_skipped_is_noticed(site):
    operation = site.workers(1)
    site.proxy.after("update_operation_parameters", lambda: operation.limits["default"].update(user_slots=1))
    with pytest.raises(RefusedError, match="user_slots 1 in default just after slotwise set 3"):
        site.provider().resize(3, [], list)


@pytest.mark.parametrize("option", [None, "preempts", "archive", "recent"])
def test_a_shrink_takes_the_oldest_idle_jobs_and_spares_the_newest_busy_ones(site, option):
    if option:
        setattr(site.cluster, option, False)
    operation = site.workers(4)
    jobs = list(operation.running)
    assert site.provider().resize(2, jobs[:2], list) == jobs[:2]
    site.settle()
    assert site.proxy.changes() == SHRINK
    assert (list(operation.running), operation.user_slots, operation.suspended) == (jobs[2:], 2, False)
    assert len(site.cluster.jobs) == 4


def test_the_intent_is_journaled_first_and_idleness_is_asked_last(site):
    operation, seen = site.workers(1), []
    site.proxy.before("suspend_operation", lambda: seen.append(operation.id in site.journal.values()))

    def still_idle(jobs):
        seen.extend(["slotwise" in str(operation.alerts), len(site.proxy.calls)])
        return jobs

    site.provider().resize(0, list(operation.running), still_idle)
    assert seen[:2] == [True, True]
    assert site.proxy.calls[seen[2]].command == "abort_job"
    assert operation.id not in site.journal.values()


def test_a_worker_that_became_busy_keeps_its_job_and_its_slot(site):
    operation = site.workers(2)
    idle, busy = operation.running
    assert site.provider().resize(0, [idle, busy], lambda jobs: [idle]) == [idle]
    site.settle()
    assert (list(operation.running), operation.user_slots) == ([busy], 1)


def test_idleness_is_asked_again_when_aborting_is_slow(site):
    operation = site.workers(2)
    first, second = operation.running
    idle = {first, second}
    site.proxy.after("abort_job", lambda: (site.clock.sleep(3), idle.clear()))
    assert site.provider().resize(0, [first, second], idle.intersection) == [first]


def test_aborting_many_jobs_has_a_deadline(site):
    operation = site.workers(8)
    site.proxy.after("abort_job", lambda: site.clock.sleep(4), times=99)
    assert len(site.provider(stop_timeout=10).resize(0, list(operation.running), list)) == 3
    assert operation.user_slots == 5


def test_if_idleness_is_unknown_nothing_is_stopped(site):
    def still_idle(jobs):
        raise UnreachableError("no master")

    operation = site.workers(2)
    with pytest.raises(UnreachableError, match="no master"):
        site.provider().resize(0, list(operation.running), still_idle)
    assert site.proxy.changes() == ["suspend_operation", "resume_operation"]


def test_unstarted_slots_are_withdrawn_but_not_those_that_started_since_the_plan(site):
    site.cluster.capacity = 1
    operation = site.workers(6)
    site.cluster.capacity = 3
    provider = site.provider()
    assert provider.observe().running == 1
    provider.resize(1, [], list)
    site.settle()
    assert site.proxy.changes() == ["suspend_operation", "update_operation_parameters", "resume_operation"]
    assert (operation.user_slots, site.cluster.preempted()) == (3, [])


def test_a_job_that_will_not_go_keeps_its_slot_past_the_deadline(site):
    site.cluster.abort_delay = 1000
    operation = site.workers(2)
    oldest, began = next(iter(operation.running)), site.clock.monotonic()
    assert site.provider(stop_timeout="20s").resize(1, [oldest], list) == [oldest]
    assert 15 < site.clock.monotonic() - began <= 20
    assert (operation.user_slots, operation.suspended, site.cluster.preempted()) == (2, False, [])


def test_another_operations_job_is_left_alone_and_an_ended_one_counts_as_stopped(site):
    [ended] = site.workers(1).running.values()
    [foreign] = site.workers(1, alias="*other").running
    site.cluster.abort_job(ended)
    site.settle()
    assert site.provider().resize(0, [foreign, ended.id], list) == [ended.id]
    assert "abort_job" not in site.proxy.changes()


@pytest.mark.parametrize("slots", [2, 3])
def test_a_worker_is_replaced_without_a_suspension(site, slots):
    operation = site.workers(2)
    old, kept = operation.running
    assert site.provider().resize(slots, [old], list) == [old]
    site.settle()
    assert (old in operation.running, kept in operation.running, len(operation.running)) == (
        False,
        True,
        slots,
    )
    assert "suspend_operation" not in site.proxy.changes()


def test_a_failed_abort_is_not_repeated_and_its_slot_stays(site):
    operation = site.workers(2)
    first, second = operation.running
    site.proxy.after("abort_job", lambda: site.proxy.fail("abort_job"))
    assert site.provider().resize(0, [first, second], list) == [first]
    assert (site.proxy.changes(), list(operation.running), operation.user_slots) == (SHRINK, [second], 1)


def test_a_partial_listing_never_lowers_the_slots(site):
    operation = site.workers(2)
    site.proxy.commands.listing_errors = [{"code": 1, "message": "Controller agent is down"}]
    with pytest.raises(UnavailableError, match="Controller agent is down"):
        site.provider().resize(0, [], list)
    assert (operation.user_slots, operation.suspended) == (2, False)


@pytest.mark.parametrize("recent", [True, False])
@pytest.mark.parametrize("reason", [None, "maintenance", "slotwise ffffffffffff is shrinking its pool пул"])
def test_an_operation_found_suspended_is_neither_shrunk_nor_resumed(site, recent, reason):
    site.cluster.recent = recent
    operation, provider = site.workers(2), site.provider()
    site.cluster.suspend(operation, reason)
    provider.recover()
    assert provider.observe().suspended
    assert provider.resize(0, list(operation.running), list) == []
    assert site.proxy.changes() == []


def test_a_person_who_suspends_during_a_shrink_is_not_overruled(site):
    operation = site.workers(1)
    site.proxy.after("abort_job", lambda: site.cluster.suspend(operation, "maintenance"))
    site.provider().resize(0, list(operation.running), list)
    assert operation.suspended


def test_a_person_who_resumes_during_a_shrink_costs_no_job(site):
    operation = site.workers(2)
    site.proxy.after("abort_job", lambda: site.cluster.resume(operation))
    site.provider().resize(1, list(operation.running)[:1], list)
    assert site.proxy.changes() == ["suspend_operation", "abort_job"]


@pytest.mark.parametrize("command", sorted(set(SHRINK)))
def test_a_lost_reply_leaves_no_suspension_and_costs_no_busy_job(site, command):
    operation = site.workers(2)
    idle, busy = operation.running
    site.proxy.lose_reply(command)
    with suppress(UnavailableError):
        site.provider().resize(1, [idle], list)
    site.settle()
    assert not operation.suspended
    assert busy in operation.running


def test_a_suspension_that_arrives_after_its_timeout_is_undone(site):
    def time_out():
        raise httpx.ReadTimeout("timed out")

    operation, provider = site.workers(1), site.provider()
    site.proxy.before("suspend_operation", time_out)
    with pytest.raises(UnavailableError):
        provider.resize(0, [], list)
    [late] = [call.request for call in site.proxy.calls if call.command == "suspend_operation"]
    site.proxy.handle(late)
    assert operation.suspended
    provider.recover()
    assert not operation.suspended


def test_a_late_suspension_is_undone_after_a_restart_another_shrink_and_a_jump_of_the_clock(site):
    def time_out():
        raise httpx.ReadTimeout("timed out")

    operation = site.workers(1)
    site.proxy.before("suspend_operation", time_out)
    with pytest.raises(UnavailableError):
        site.provider().resize(0, [], list)
    [late] = [call.request for call in site.proxy.calls if call.command == "suspend_operation"]
    site.cluster.clock.jump(3600)
    provider = site.provider()
    provider.resize(0, list(operation.running), list)
    site.proxy.handle(late)
    provider.recover()
    assert not operation.suspended


def test_a_resume_whose_reply_was_lost_does_not_undo_a_persons_next_suspension(site):
    operation = site.workers(1)
    site.proxy.after("resume_operation", lambda: site.cluster.suspend(operation, "maintenance"))
    site.proxy.lose_reply("resume_operation")
    site.provider().resize(0, list(operation.running), list)
    assert operation.suspended


def test_a_resume_that_fails_is_made_good_later(site):
    operation, provider = site.workers(1), site.provider()
    site.proxy.fail("resume_operation", times=99)
    with pytest.raises(OverloadedError):
        provider.resize(0, list(operation.running), list)
    assert operation.suspended
    assert not provider.observe().suspended
    site.proxy.heal()
    provider.resize(2, [], list)
    assert (operation.suspended, len(operation.running)) == (False, 2)


def outwait_requests_in_flight(site, provider):
    provider.recover()
    site.cluster.clock.sleep(60)
    provider.recover()


def crash(site, operation, after_calls):
    """A shrink cut off for good after so many requests. Returns whether it was."""
    notes, first = [], len(site.proxy.calls)

    def cut():
        if len(site.proxy.calls) - first >= after_calls:
            notes.append(dict(site.journal))
            site.proxy.down = True
            raise httpx.ReadError("cut off")

    site.proxy.after(None, cut, times=1000)
    with suppress(UnavailableError):
        site.provider().resize(1, list(operation.running)[:2], list)
    site.proxy.heal()
    for note in notes:
        site.journal.clear()
        site.journal.update(note)
    return bool(notes)


@pytest.mark.parametrize("recent", [True, False])
def test_after_a_crash_at_any_request_the_operation_runs_and_keeps_its_busy_job(site, recent):
    site.cluster.recent, suspended = recent, 0
    for after_calls in range(1, 100):
        site.journal.clear()
        operation = site.workers(3)
        busy = list(operation.running)[2]
        if not crash(site, operation, after_calls):
            break
        suspended += operation.suspended
        provider = site.provider()
        provider.recover()
        site.settle()
        assert not operation.suspended
        assert busy in operation.running
        outwait_requests_in_flight(site, provider)
        site.proxy.calls.clear()
        site.provider().recover()
        assert site.proxy.calls == []
        site.cluster.finish(operation, "aborted")
    assert suspended > 10


@pytest.mark.parametrize("reason", [None, "maintenance"])
@pytest.mark.parametrize("after_calls", [2, 6])
def test_recovery_leaves_a_suspension_that_a_person_made_after_the_crash(site, reason, after_calls):
    operation = site.workers(3)
    crash(site, operation, after_calls)
    site.cluster.resume(operation)
    site.cluster.suspend(operation, reason)
    outwait_requests_in_flight(site, site.provider())
    assert operation.suspended
    assert operation.id not in site.journal.values()


@pytest.mark.parametrize(("delay", "aborts"), [(0.2, 1), (1, 2), (5, 3), (100, 5)])
def test_a_shrink_learns_how_late_a_suspension_takes_effect(site, delay, aborts):
    site.cluster.recent, site.cluster.suspension_delay, site.cluster.abort_delay = False, delay, 0
    operation, provider, times = site.workers(3), site.provider(), []
    busy = next(iter(operation.running))
    site.proxy.before("abort_job", lambda: times.append(site.clock.monotonic()), times=99)

    def still_idle(jobs):
        times.append(site.clock.monotonic())
        return jobs

    for slots in [2] * aborts + [1]:
        provider.resize(slots, list(operation.running)[-1:], still_idle)
        site.settle()
    assert (list(operation.running), operation.ended["aborted"]) == ([busy], aborts + 1)
    assert times[::2] == times[1::2]


def test_aborts_end_where_a_suspension_never_takes_effect(site):
    site.cluster.suspension_delay, site.cluster.abort_delay = float("inf"), 0
    operation, provider = site.workers(1), site.provider()
    for _ in range(5):
        provider.resize(0, list(operation.running), list)
    with pytest.raises(RefusedError, match="still started jobs"):
        provider.resize(0, list(operation.running), list)
    assert (operation.ended["aborted"], operation.suspended) == (5, False)


def test_a_named_alias_is_followed_through_a_reconnect(site):
    site.cluster.finish(site.workers(1), "aborted")
    site.workers(2)
    provider = site.provider()
    provider.observe()
    site.cluster.connected = False
    assert provider.observe().running == 2
