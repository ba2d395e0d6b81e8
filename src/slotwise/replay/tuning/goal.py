"""What a search is for, and whether it was reached."""

from dataclasses import dataclass, replace

from slotwise.model.units import format_duration
from slotwise.replay.figures import Figures

LEAST_GAIN = 0.01
"""A gain below this share is not worth a change of settings."""


@dataclass(frozen=True, slots=True)
class Goal:
    """Least loss or, with `max_wait`, least cost with a 95th-percentile wait of at most that."""

    max_wait: float | None = None

    def __str__(self) -> str:
        if self.max_wait is None:
            return "least loss"
        return f"least cost with a p95 wait of at most {format_duration(self.max_wait)}"

    def excess(self, figures: Figures) -> float:
        """Returns the seconds by which the wait misses `max_wait`."""
        return 0 if self.max_wait is None else max(0, figures.p95_wait - self.max_wait)

    def amount(self, figures: Figures) -> float:
        return figures.loss if self.max_wait is None else figures.cost

    def free_seconds(self, figures: Figures) -> float:
        """Returns the worker time of settings that cost nothing, which is still worth saving."""
        return figures.worker_seconds if self.max_wait is not None and not figures.cost else 0

    def rank(self, figures: Figures) -> tuple[int, float, float, float]:
        """Returns a key that is lower for better figures. Nothing wins by running fewer tasks."""
        return -figures.tasks, self.excess(figures), self.amount(figures), self.free_seconds(figures)

    def beats(self, new: Figures, old: Figures) -> bool:
        tasks, excess, *amounts = self.rank(old)
        return self.rank(new) < (tasks, excess, *(each - LEAST_GAIN * abs(each) for each in amounts))


def at_price(figures: Figures, wait_price: float) -> Figures:
    """Returns the figures with the loss counted at another price of waiting."""
    loss = round(figures.waste + wait_price * figures.priced_seconds, 3)
    return replace(figures, loss=loss, wait_price=wait_price)
