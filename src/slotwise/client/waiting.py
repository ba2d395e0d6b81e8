"""Waits until tasks have ended."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from slotwise.model.tasks import UNSUCCESSFUL, Status, unfinished

_REFRESH_SECONDS = 1  # So that a caller can show progress, or give up.

Ask = Callable[..., Any]
"""A function that asks one route about the awaited tasks. Its keywords add to the query."""


def until_ended(progress: Ask, ended: Ask, deadline: float | None = None) -> Iterator[dict[str, Any]]:
    """Yields answers of `/v1/progress`, of which the last has nothing unfinished.

    Retention may delete a finished batch during the wait, so what did not succeed is remembered here.
    """
    began, found = time.monotonic(), progress()
    scope = {"batch": found.pop("batch")}
    cursor, unsuccessful = found.pop("cursor"), dict[int, str]()

    def note(after: int, **query: object) -> int:
        while True:
            answer = ended(after=after, **scope, **query)
            for task in answer["tasks"]:
                if task["status"] == Status.SUCCEEDED:
                    unsuccessful.pop(task["task_id"], None)
                else:
                    unsuccessful[task["task_id"]] = task["status"]
            after, query = int(answer["cursor"]), query | {"timeout": 0}
            if not answer["more"]:
                return after

    if unfinished(found["tasks"]) and any(map(found["tasks"].get, UNSUCCESSFUL)):
        note(0, status=UNSUCCESSFUL)
    while unfinished(found["tasks"]):
        yield found
        asked = time.monotonic()
        cursor = note(cursor, timeout=max(0, min(_REFRESH_SECONDS, (deadline or float("inf")) - asked)))
        time.sleep(max(0, asked + _poll_interval(asked - began) - time.monotonic()))
        found = {key: value for key, value in progress(**scope).items() if key not in ("batch", "cursor")}
    if unsuccessful:
        # Some of them may have been retried, and have just succeeded.
        note(cursor, timeout=0)
    counts = Counter(unsuccessful.values())
    yield found | {"tasks": {status: max(count, counts[status]) for status, count in found["tasks"].items()}}


def _poll_interval(waited: float) -> float:
    """Returns a pause that grows, so that short waits end promptly and long ones cost the service little."""
    return min(1.0, 0.05 + waited / 20)
