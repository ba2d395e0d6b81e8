from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from slotwise.agent.outbox import OUTPUT_PER_REPORT, OUTPUT_PERIOD
from slotwise.agent.state import LEAVE_TIMEOUT, REPORT_DELAY, SIGTERM_HOLD, Agent, Departure
from slotwise.model.messages import (
    PROTOCOL,
    QUEUE_PATIENCE,
    USUAL_MESSAGE,
    Assignment,
    Hello,
    Orders,
    Result,
    Welcome,
)
from slotwise.model.resources import CPU, Resources
from slotwise.model.tasks import GRACE, Cause, Command, Stamp
from slotwise.model.units import GB
from tests.support import VirtualClock

LEASE, HEARTBEAT = 60, 5
WELCOME = Welcome(PROTOCOL, "1", worker="w1", lease=LEASE, heartbeat=HEARTBEAT, output_limit=GB)


def task(key, cpus=1, memory=None, gpus=0):
    return Assignment(key, key, 1, Resources(cpus * CPU, memory, gpus), Command("work", "/"))


class Worker:
    """An agent whose runner only takes notes."""

    def __init__(self, cpus=2, *, heard=True):
        self.clock, self.started, self.stopped, self.guarded = VirtualClock(), [], {}, None
        self.allowed = {}
        size = Resources(cpus * CPU, 4 * GB, 1)
        hello = Hello(PROTOCOL, "1", identity="me", pool="p", job=None, host="h", size=size, clock=0)
        self.agent, self.issued = Agent(self.clock, self, hello), 0
        self.agent.welcomed(WELCOME)
        self.last = self.agent.report()
        if heard:
            self.answer()

    is_short = False

    def start(self, assignment):
        self.started.append(assignment.key)

    def stop(self, key, cause, evidence, grace):
        self.stopped[key] = cause, grace

    def allow(self, key, memory):
        self.allowed[key] = memory

    def guard(self, until):
        self.guarded = until

    def answer(self, *assign, **orders):
        self.issued = max([self.issued, *(each.key for each in assign)])
        standing = {"heard": self.last.number, "stored": self.last.number, "issued": self.issued}
        self.agent.obey(Orders(**standing | orders, assign=assign))
        self.agent.advance()

    def end(self, key, status=0, cause=None):
        self.agent.ended(Result(key, status, 1, cause=cause))
        self.agent.advance()

    def report(self, after=0):
        self.clock.sleep(after)
        self.agent.advance()
        report = self.agent.report()
        self.last = report or self.last
        return report


def test_assignments_start_in_key_order_and_none_overtakes_a_larger_one():
    worker = Worker()
    worker.answer(task(3), task(1), task(2, cpus=2))
    assert worker.started == [1]
    worker.end(1)
    assert worker.started == [1, 2]
    worker.end(2)
    assert worker.started == [1, 2, 3]


def test_memory_and_gpus_bound_what_starts():
    worker = Worker(cpus=8)
    worker.answer(task(1, memory=3 * GB), task(2, memory=2 * GB, gpus=1), task(3, gpus=1))
    assert worker.started == [1]
    worker.end(1)
    assert worker.started == [1, 2]


def test_repeated_and_overtaken_orders_start_nothing():
    worker = Worker()
    worker.answer(task(2))
    worker.end(2)
    worker.answer(task(2))
    worker.answer(task(1), issued=1)
    assert worker.started == [2]
    assert worker.report().seen == 2


def test_keys_that_a_broken_connection_may_have_swallowed_are_reported_at_once():
    worker = Worker()
    worker.agent.disconnected()
    worker.agent.welcomed(WELCOME)
    worker.report()
    worker.answer(issued=3)
    report = worker.report()
    assert (report.seen, report.holding) == (3, ())


def test_keys_that_went_to_other_workers_wait_for_the_heartbeat():
    worker = Worker()
    worker.answer(issued=3)
    assert worker.report(after=HEARTBEAT / 2) is None
    assert worker.report(after=HEARTBEAT / 2).seen == 3


def test_an_assignment_that_waited_too_long_is_handed_back():
    worker = Worker(cpus=1)
    worker.answer(task(1), task(2))
    assert worker.report().holding == (1, 2)
    worker.answer()
    assert worker.agent.next_wake() == QUEUE_PATIENCE
    assert worker.report(after=QUEUE_PATIENCE).holding == (1,)
    worker.end(1)
    assert worker.started == [1]


def test_a_recall_spares_a_started_task_and_a_cancel_does_not():
    worker = Worker()
    worker.answer(*map(task, range(1, 21)))
    worker.answer(recall=(1, 3), cancel=(2, 4))
    assert list(worker.stopped) == [2]
    assert worker.report().holding == (1, 2, *range(5, 21))


def test_news_is_gathered_while_plenty_is_queued_and_sent_at_once_when_little_is():
    worker = Worker(cpus=1)
    worker.answer(*map(task, range(1, 11)))
    worker.end(1)
    assert worker.report() is None
    assert [result.key for result in worker.report(after=REPORT_DELAY).results] == [1]
    worker.answer()
    for key in range(2, 6):
        worker.end(key)
    assert len(worker.report().results) == 4


def test_everything_is_repeated_until_it_is_stored():
    worker = Worker()
    worker.answer(task(1))
    worker.agent.wrote(1, 1, b"hello")
    first = worker.report()
    worker.answer(stored=0)
    worker.end(1)
    assert worker.report() is None
    second = worker.report(after=HEARTBEAT)
    assert (second.starts, second.output, second.holding) == (first.starts, first.output, (1,))
    worker.answer(stored=first.number)
    third = worker.report(after=HEARTBEAT)
    assert (third.starts, third.output, third.results) == ((), (), second.results)
    worker.answer()
    assert worker.report(after=HEARTBEAT).holding == ()


def test_a_new_connection_starts_with_all_that_is_unacknowledged():
    worker = Worker()
    worker.answer(task(1))
    worker.report()
    worker.agent.disconnected()
    worker.end(1)
    assert worker.report(after=HEARTBEAT) is None
    worker.agent.welcomed(WELCOME)
    report = worker.report()
    assert (len(report.starts), len(report.results)) == (1, 1)


def test_a_result_waits_for_the_last_of_its_output_and_holds_up_no_other():
    worker = Worker()
    worker.answer(task(1), task(2))
    worker.agent.wrote(1, 1, bytes(OUTPUT_PER_REPORT * 5 // 2))
    worker.agent.wrote(2, 1, b"brief")
    worker.end(1)
    worker.end(2)
    ended = []
    while report := worker.report():
        assert sum(len(piece.data) for piece in report.output) <= OUTPUT_PER_REPORT
        ended.append([result.key for result in report.results])
        worker.answer()
    assert ended == [[], [2], [1]]


def test_a_trickle_of_output_is_sent_twice_a_second():
    worker = Worker()
    worker.answer(task(1))
    worker.agent.wrote(1, 1, b"one")
    assert worker.report().output[0].data == b"one"
    worker.answer()
    worker.agent.wrote(1, 1, b"two")
    assert worker.report(after=OUTPUT_PERIOD / 2) is None
    assert worker.report(after=OUTPUT_PERIOD / 2).output[0].offset == 3


def test_nothing_starts_before_a_report_has_been_heard():
    worker = Worker(heard=False)
    worker.answer(task(1), heard=0, stored=0)
    assert worker.started == []
    worker.answer()
    assert worker.started == [1]


def test_the_lease_counts_from_when_the_heard_report_was_sent():
    worker = Worker()
    worker.answer(task(1))
    worker.report()
    worker.clock.sleep(LEASE / 2)
    worker.answer()
    worker.clock.jump(10 * LEASE)
    assert worker.guarded < LEASE
    worker.report(after=LEASE / 4)
    assert worker.stopped == {}
    worker.report(after=LEASE / 4)
    assert worker.stopped == {1: (Cause.LOST, 0)}


def test_after_the_lease_old_orders_start_nothing_and_fresh_ones_resume_work():
    worker = Worker()
    worker.clock.sleep(LEASE)
    worker.answer(task(1))
    worker.report()
    worker.answer(task(2))
    assert worker.started == [2]


def test_a_task_that_the_keeper_killed_is_lost_and_one_that_had_finished_is_not():
    worker = Worker()
    worker.answer(task(1), task(2))
    worker.clock.sleep(LEASE)
    worker.end(1, status=137)
    worker.end(2)
    assert [result.cause for result in worker.report().results] == [Cause.LOST, None]


def test_the_agent_leaves_after_two_leases_of_silence():
    worker = Worker()
    worker.report(after=2 * LEASE - 1)
    assert worker.agent.departure is None
    worker.report(after=1)
    assert worker.agent.departure is Departure.ABANDONED


def test_a_stopped_agent_says_it_is_leaving_once_nothing_runs_and_goes_when_that_is_stored():
    worker = Worker(cpus=1)
    worker.answer(task(1), task(2))
    worker.agent.stop()
    assert not worker.report().leaving
    worker.answer(task(3))
    worker.end(1, 143, Cause.LOST)
    assert worker.report().leaving
    assert (worker.started, worker.last.holding, worker.agent.departure) == ([1], (1,), None)
    worker.answer()
    assert worker.agent.departure is Departure.STOPPED


def test_a_stopped_agent_does_not_wait_long_for_an_answer():
    worker = Worker()
    worker.agent.stop()
    worker.report(after=GRACE + LEAVE_TIMEOUT)
    assert worker.agent.departure is Departure.STOPPED


def test_a_death_by_sigterm_is_a_loss_only_if_the_agents_own_follows():
    worker = Worker()
    worker.answer(task(1), task(2))
    worker.end(1, status=143)
    assert worker.report(after=SIGTERM_HOLD).results[0].cause is None
    worker.answer()
    worker.end(2, status=143)
    assert worker.report(after=SIGTERM_HOLD / 2) is None
    worker.agent.stop()
    assert worker.report().results[0].cause is Cause.LOST


@given(
    st.lists(st.tuples(st.sampled_from(["assign", "deliver", "end", "wait"]), st.integers(0, 9)), min_size=40)
)
def test_whatever_befalls_the_orders_a_key_given_up_never_starts_and_no_result_is_lost(steps):
    worker, sent, running, given_up, results = Worker(), [], set(), set(), set()
    ended = set()
    for step, number in steps:
        if step == "assign":
            worker.issued += 1
            sent.append(Orders(worker.last.number, worker.last.number, worker.issued, (task(worker.issued),)))
        elif step == "deliver" and sent:
            worker.agent.obey(sent[-1 - number % len(sent)])
        elif step == "end" and running:
            ended.add(min(running))
            worker.end(min(running))
        report = worker.report(after=number**2 / 4 if step == "wait" else 0)
        if report and number % 3:
            results |= {result.key for result in report.results}
            given_up |= set(range(1, report.seen + 1)) - {*report.holding, *results}
        elif report:
            worker.last = type(report)(0, 0)
        running = set(worker.started) - ended
        assert len(running) <= 2
        assert worker.started == sorted(set(worker.started) - given_up)
    assert results | {result.key for result in worker.report(after=HEARTBEAT).results} == ended


def test_results_with_many_stamps_go_in_several_reports_one_after_another():
    worker = Worker(cpus=40)
    worker.answer(*map(task, range(1, 41)))
    stamps = {f"/data/{n:0100}": Stamp("digest", 1.0) for n in range(8000)}
    for key in range(1, 41):
        worker.agent.ended(Result(key, 0, 1, stamps=stamps))
    heard = []
    while report := worker.report():
        assert len(msgpack.encode(report)) < 3 * USUAL_MESSAGE
        assert set(report.holding) == set(range(len(heard) + 1, 41))
        heard += [result.key for result in report.results]
        worker.answer()
    assert heard == list(range(1, 41))
