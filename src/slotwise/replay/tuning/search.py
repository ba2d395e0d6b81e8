"""Searches on the earlier half of a log, and tries what it found on the later half."""

import logging
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median_high
from typing import TYPE_CHECKING

import structlog

from slotwise.config.settings import Settings
from slotwise.model.errors import InputError, SlotwiseError
from slotwise.replay.figures import Figures
from slotwise.replay.logs import Log
from slotwise.replay.logs.spark_use import SparkUse
from slotwise.replay.simulator import simulate
from slotwise.replay.tuning.goal import Goal, at_price
from slotwise.replay.tuning.space import Changes, first_guesses, suggest, with_changes

if TYPE_CHECKING:
    from optuna import Study, Trial

_SEED = 0  # Any, so long as every run finds the same.
_AT_ONCE = 2
"""Fixed, because the search's path depends on it, and every machine should find the same."""
_MOST_REPEATS = 60
"""After this many candidates in a row that were tried before, the search has nothing new to offer."""
_TRIALS_BEFORE_MODELLING = 4
"""Optuna's default of 10 would leave its model unused in a search of the default length."""
_ABOVE_ANY_COST = 1e15

OnTrials = Callable[[int, Figures, Figures], None]
"""Told how many candidates have been replayed, and the figures of the present settings and of the best."""


@dataclass(frozen=True, slots=True)
class Comparison:
    before: Figures
    after: Figures


@dataclass(frozen=True, slots=True)
class Tuning:
    goal: Goal
    trials: int
    best: Changes
    """The best changes found, or none if nothing beat the present settings on the earlier half."""
    earlier: Comparison
    later: Comparison

    @property
    def improved(self) -> bool:
        reached = not self.goal.excess(self.earlier.after)
        return reached and self.goal.beats(self.later.after, self.later.before)


def tune(log: Log, settings: Settings, goal: Goal, trials: int, on_trials: OnTrials) -> Tuning:
    earlier, later = _spark_halves(log, log.spark) if log.spark else halves(log)
    study = _study()
    for guess in first_guesses(settings):
        study.enqueue_trial(guess)
    with _processes() as processes:
        present_later = processes.submit(simulate, later, settings)
        search = _Search(study, earlier, settings, goal, processes)
        while search.trials < trials and search.advance(min(_AT_ONCE, trials - search.trials)):
            on_trials(search.trials, search.present, search.best[1])
        best, figures = search.best
        before = present_later.result()
    after = at_price(simulate(later, with_changes(settings, best)), before.wait_price) if best else before
    return Tuning(goal, search.trials, best, Comparison(search.present, figures), Comparison(before, after))


def halves(log: Log) -> tuple[Log, Log]:
    """Splits a log by order of arrival. Jobs of the later half no longer wait for the earlier's."""
    if len(log.jobs) < 2:
        raise InputError(
            "the log has one job, and tuning needs an earlier and a later part. Use a longer log."
        )
    cut = len(log.jobs) // 2
    shift = log.jobs[cut].arrival
    later = tuple(
        replace(
            job,
            arrival=round(job.arrival - shift, 3),
            parents=tuple(parent - cut for parent in job.parents if parent >= cut),
        )
        for job in log.jobs[cut:]
    )
    start = None if log.start is None else log.start + shift
    return Log(log.format, log.jobs[:cut], {}, log.start), Log(log.format, later, {}, start)


def _spark_halves(log: Log, use: SparkUse) -> tuple[Log, Log]:
    """Splits a Spark log at its middle job, since one application may last throughout."""
    submitted = [job.submitted for app in use.applications for job in app.jobs]
    if len(submitted) < 2:
        raise InputError(
            "tuning needs an earlier and a later Spark job, and the log lacks them. Use a longer log."
        )
    cut = median_high(submitted)
    # An application that has only just connected belongs with its jobs.
    cut = min([cut, *(app.since for app in use.applications if app.jobs and app.jobs[0].submitted == cut)])
    earlier = log.with_spark(use.between(use.start, cut))
    # A task that was running at the cut is in both.
    return replace(earlier, left_out={}), replace(log.with_spark(use.between(cut, math.inf)), left_out={})


class _Search:
    def __init__(self, study: "Study", log: Log, settings: Settings, goal: Goal, processes: Executor) -> None:
        self._study, self._log, self._settings, self._goal = study, log, settings, goal
        self._processes = processes
        self.present = processes.submit(simulate, log, settings).result()
        if not self.present.tasks:
            reasons = "; ".join(self.present.left_out_reasons)
            raise InputError(
                f"no task of the log's earlier half can run ({reasons}). Change the pools first."
            )
        self._tried: dict[str, tuple[Changes, Figures]] = {repr({}): ({}, self.present)}

    @property
    def trials(self) -> int:
        return len(self._tried) - 1

    @property
    def best(self) -> tuple[Changes, Figures]:
        """Returns the best candidate so far. Among equals, that is the one that changes least."""
        changes, figures = min(
            self._tried.values(), key=lambda each: (self._goal.rank(each[1]), sum(map(len, each[0].values())))
        )
        return (changes, figures) if self._goal.beats(figures, self.present) else ({}, self.present)

    def advance(self, count: int) -> bool:
        """Replays up to `count` new candidates at once, and says whether there were any."""
        fresh = self._fresh(count)
        replays = [
            self._processes.submit(simulate, self._log, with_changes(self._settings, changes))
            for _, changes in fresh
        ]
        for (trial, changes), replay in zip(fresh, replays, strict=True):
            figures = at_price(replay.result(), self.present.wait_price)
            self._tried[repr(changes)] = changes, figures
            self._study.tell(trial, self._score(figures))
        return bool(fresh)

    def _fresh(self, count: int) -> list[tuple["Trial", Changes]]:
        from optuna.trial import TrialState

        fresh: dict[str, tuple[Trial, Changes]] = {}
        repeats = 0
        while len(fresh) < count and repeats < _MOST_REPEATS:
            trial = self._study.ask()
            changes = suggest(trial, self._settings, self._goal)
            repeats += 1
            if known := self._tried.get(repr(changes)):
                self._study.tell(trial, self._score(known[1]))
            elif repr(changes) in fresh:
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                fresh[repr(changes)], repeats = (trial, changes), 0
        return list(fresh.values())

    def _score(self, figures: Figures) -> float:
        """Returns the goal's rank as one number. The sampler heeds only the order."""
        if figures.tasks < self.present.tasks:
            return float("inf")
        if excess := self._goal.excess(figures):
            return _ABOVE_ANY_COST * (1 + excess)
        if seconds := self._goal.free_seconds(figures):
            # Below any cost, and in the order of the seconds.
            return -1 / seconds
        return self._goal.amount(figures)


def _study() -> "Study":
    try:
        import optuna
    except ImportError:
        raise InputError(
            'tuning needs Optuna, which is not installed. In slotwise\'s folder, run: pip install ".[tune]"'
        ) from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=_SEED, n_startup_trials=_TRIALS_BEFORE_MODELLING)
    return optuna.create_study(sampler=sampler)


@contextmanager
def _processes() -> Iterator[Executor]:
    try:
        with ProcessPoolExecutor(_AT_ONCE, multiprocessing.get_context("spawn"), _prepare) as processes:
            yield processes
    except BrokenProcessPool:
        raise SlotwiseError(
            "a replay's process was killed, perhaps for lack of memory. Tune on a part with --limit."
        ) from None


def _prepare() -> None:
    """Silences a replay's process, and makes it end with the command, however that ends."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()
