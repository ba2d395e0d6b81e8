"""A worker, from the request for its slot to its stop."""

from dataclasses import dataclass

from slotwise.model.resources import Resources
from slotwise.model.units import HOUR


@dataclass(slots=True, eq=False)
class Member:
    """The one copy of a worker's state. The roster, the scheduler and the agent's session point to it."""

    id: str
    pool: str
    price: float
    requested: float
    ready: float | None = None
    closed: float | None = None
    job: str | None = None
    identity: str = ""
    """A hash of an agent's secret, or a Spark worker's own id."""
    size: Resources = Resources(0)  # noqa: RUF009
    expires: float | None = None
    lease: float = 0
    """An agent's; 0 for a Spark worker."""
    idle_since: float | None = None
    host: str | None = None
    surcharge: float = 0
    """What it has cost beyond its time at `price`, because its price was another before."""

    def cost(self, now: float) -> float:
        return self.surcharge + self.price * max(0, now - self.requested) / HOUR
