import threading
import time

import pytest
import time_machine
from structlog.testing import capture_logs

from slotwise.service.ticker import Ticker
from tests.support import wait_until


@pytest.fixture
def ticker():
    ticker = Ticker()
    ticker.start()
    yield ticker
    ticker.stop()


def test_a_failed_tick_is_logged_once_and_the_next_ones_run(ticker):
    runs = []

    def fail():
        runs.append(None)
        raise KeyError("surprise")

    with capture_logs() as logs:
        ticker.every("pool", 0.01, fail)
        wait_until(lambda: len(runs) >= 3)
        ticker.stop()
    assert [(log["event"], log["problem"]) for log in logs] == [("a tick failed", "'surprise'")]


def test_a_job_woken_while_it_runs_runs_once_more_before_its_period(ticker):
    runs, may_end = [], threading.Event()
    ticker.every("pool", 3600, lambda: (runs.append(None), may_end.wait()))
    wait_until(lambda: runs)
    ticker.wake("pool")
    may_end.set()
    wait_until(lambda: len(runs) == 2)


@pytest.mark.parametrize("jump", [-3600, 10**9])
def test_setting_the_clock_stops_no_timer(ticker, jump):
    runs = []
    ticker.every("pool", 0.01, lambda: runs.append(None))
    wait_until(lambda: runs)
    with time_machine.travel(time.time() + jump):
        before = len(runs)
        wait_until(lambda: len(runs) > before + 3, timeout=20)


def test_a_removed_job_runs_no_more_and_a_new_period_counts_at_once(ticker):
    removed, slow = [], []
    ticker.every("removed", 0.01, lambda: removed.append(None))
    ticker.every("slow", 3600, lambda: slow.append(len(removed)))
    wait_until(lambda: removed and slow)
    ticker.remove("removed")
    ticker.every("slow", 0.01, lambda: slow.append(len(removed)))
    wait_until(lambda: len(slow) > 20)
    assert slow[-1] <= slow[1] + 1


def test_slow_pools_delay_no_other(ticker):
    runs, stuck, may_end = [], [], threading.Event()
    for number in range(30):
        ticker.every(f"slow {number}", 0.01, lambda: (stuck.append(None), may_end.wait()))
    try:
        wait_until(lambda: len(stuck) == 30)
        ticker.every("quick", 0.01, lambda: runs.append(None))
        wait_until(lambda: len(runs) > 5)
        assert len(stuck) == 30
    finally:
        may_end.set()


def test_a_new_gap_counts_although_the_period_is_the_same(ticker):
    runs = []
    for gap in (3600, 0):
        ticker.every("pool", 3600, lambda: runs.append(None), gap)
        wait_until(lambda: runs)
    ticker.wake("pool")
    wait_until(lambda: len(runs) == 2, timeout=20)


def test_stopping_waits_for_a_job_that_wakes_another(ticker):
    steps = []

    def work():
        steps.append("began")
        wait_until(lambda: not ticker._scheduler.running)
        ticker.wake("pool")
        steps.append("ended")

    ticker.every("pool", 3600, work)
    wait_until(lambda: steps)
    ticker.stop()
    assert steps == ["began", "ended"]
