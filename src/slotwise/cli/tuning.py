"""Shows how a search is going, and what it found."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict

from slotwise.cli.comparison import figures_table, hours, tell_left_out
from slotwise.cli.progress import ProgressLine
from slotwise.cli.terminal import say, show, show_json
from slotwise.model.units import counted, format_duration, format_number
from slotwise.replay.figures import Figures
from slotwise.replay.tuning.goal import Goal
from slotwise.replay.tuning.search import OnTrials, Tuning


@contextmanager
def progress(goal: Goal, trials: int) -> Iterator[OnTrials]:
    def show_standing(done: int, present: Figures, best: Figures) -> None:
        standing = f"best {_measure(goal, best)}; at present {_measure(goal, present)}"
        line.show(done, trials, standing, "tried", always=True)

    say(f"Searching the earlier half of the log for the {goal}.")
    with closing(ProgressLine()) as line:
        yield show_standing


def conclude(tuning: Tuning, diff: str, *, as_json: bool) -> None:
    later = [("present", tuning.later.before), *([("tuned", tuning.later.after)] if tuning.best else [])]
    if as_json:
        show_json(
            {
                "improved": tuning.improved,
                "verdict": _verdict(tuning),
                "max_wait": tuning.goal.max_wait,
                "trials": tuning.trials,
                "best": tuning.best,
                "earlier": asdict(tuning.earlier),
                "later": asdict(tuning.later),
                "diff": diff,
            }
        )
    else:
        show(f"On the later half of the log, which the search did not see:\n\n{figures_table(later)}\n")
        show(f"{_verdict(tuning)}\n\n{diff}".removesuffix("\n") if diff else _verdict(tuning))
    tell_left_out([(name, figures.left_out_reasons) for name, figures in later])


def _verdict(tuning: Tuning) -> str:
    goal, earlier, later = tuning.goal, tuning.earlier, tuning.later
    tried = counted(tuning.trials, "candidate")
    if goal.excess(earlier.after):
        return (
            f"None of {tried} kept within --max-wait; the shortest p95 wait on the earlier half was "
            f"{format_duration(earlier.after.p95_wait)}. Allow a longer wait, or raise `max_workers`."
        )
    if tuning.improved:
        verdict = (
            f"The best of {tried} has {_measure(goal, later.after)}, "
            f"against {_measure(goal, later.before)} at present."
        )
    elif tuning.best:
        verdict = (
            f"Nothing beats the present settings: the best of {tried} won on the earlier half "
            f"({_measure(goal, earlier.after)}, against {_measure(goal, earlier.before)}), "
            "but not on the later."
        )
    else:
        verdict = f"Nothing beats the present settings, of {tried} tried."
    if goal.excess(later.after if tuning.improved else later.before):
        verdict += " On the later half, that misses --max-wait."
    return verdict


def _measure(goal: Goal, figures: Figures) -> str:
    if goal.max_wait is None:
        return f"loss {hours(figures.loss)}"
    return f"cost {format_number(figures.cost)} with p95 wait {format_duration(figures.p95_wait)}"
