"""What the dashboard's address asks to see."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from urllib.parse import urlencode

from slotwise.model.errors import InputError
from slotwise.model.tasks import Status
from slotwise.model.units import DAY, HOUR, clipped
from slotwise.store.selection import is_id

WINDOWS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}
EARLIER = "earlier"
"""The failed tasks of a run that a later run of its file has replaced. They do not count as failed."""
_URGENT_FIRST = Status.FAILED, Status.RUNNING, Status.WAITING, Status.HELD, Status.SKIPPED, Status.CANCELLED
LISTED = (*(each.value for each in (*_URGENT_FIRST, Status.SUCCEEDED)), EARLIER)


@dataclass(frozen=True, slots=True)
class View:
    last: str = "day"
    status: str = ""
    """The status to list. If it is empty, that is the most urgent that any task has."""
    kind: str = ""
    after: int = 0
    """The task that ended the list's previous page."""
    task: int = 0
    """The task whose own page is open."""
    attempt: int = 0
    """The attempt whose output it shows, if not the last."""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "View":
        for key, choices in (("last", WINDOWS), ("status", LISTED)):
            if key in query and query[key] not in choices:
                raise InputError(f'`{key}` is "{clipped(query[key])}". Choose from {", ".join(choices)}.')
        for key in ("after", "task", "attempt"):
            if key in query and not (is_id(query[key]) and int(query[key])):
                raise InputError(f'`{key}` is "{clipped(query[key])}", which is not a number above 0.')
        return cls(
            last=query.get("last", cls().last),
            status=query.get("status", ""),
            kind=query.get("kind", ""),
            after=int(query.get("after", 0)),
            task=int(query.get("task", 0)),
            attempt=int(query.get("attempt", 0)),
        )

    def link(self, **changes: object) -> str:
        usual = asdict(View())
        return "?" + urlencode({k: v for k, v in (asdict(self) | changes).items() if v != usual[k]})
