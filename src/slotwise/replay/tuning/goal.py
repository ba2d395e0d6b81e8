"""What a search is for, and whether it was reached."""

from dataclasses import dataclass, replace

from slotwise.model.units import format_duration
from slotwise.replay.figures import Figures

LEAST_GAIN = 0.01
"""A smaller one is not worth a change of settings."""


@dataclass(frozen=True, slots=True)
class Goal:
    """Least loss or, with `max_wait`, least cost with a 95th-percentile wait of at most that."""

    max_wait: float | None = None

    def __str__(self) -> str:
        if self.max_wait is None:
            return "least loss"
        return f"least cost with a p95 wait of at most {format_duration(self.max_wait)}"

    def excess(self, figures: Figures) -> float:
        return 0 if self.max_wait is None else max(0, figures.p95_wait - self.max_wait)

    def amount(self, figures: Figures) -> float:
        # Where workers are free, their time is still worth saving.
        return figures.loss if self.max_wait is None else figures.cost or figures.worker_seconds

    def rank(self, figures: Figures) -> tuple[int, float, float]:
        """Lower is better. Nothing wins by running fewer tasks."""
        return -figures.tasks, self.excess(figures), self.amount(figures)

    def beats(self, new: Figures, old: Figures) -> bool:
        *bounds, amount = self.rank(old)
        return self.rank(new) < (*bounds, amount - LEAST_GAIN * abs(amount))


def at_price(figures: Figures, wait_price: float) -> Figures:
    """With the loss counted at another price of waiting."""
    loss = round(figures.waste + wait_price * figures.total_wait, 3)
    return replace(figures, loss=loss, wait_price=wait_price)
