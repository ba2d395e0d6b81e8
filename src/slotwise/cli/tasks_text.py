"""Tasks, as `status`, `plan` and `why` print them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from slotwise.cli.terminal import STATUS_ORDER, table, tally_text, task_label
from slotwise.model.progress import MOST_KINDS
from slotwise.model.units import format_duration

_MOST_REASONS = 20  # A screenful.


def tasks_text(found: Mapping[str, Any]) -> str:
    limit = f" (at most {found['limit']} at a time)" if found["limit"] else ""
    left, kinds = time_left_text(found["time_left"]), found["kinds"]
    lines = [f"Tasks: {tally_text(found['tasks'])}{limit}{left and '; '}{left}"]
    lines += [_kinds_table(kinds, found["tasks"])] if kinds else []
    lines += ["", "Waiting:", *waiting_lines(found["waiting"])] if found["waiting"] else []
    if found["tasks"]["failed"]:
        lines += [
            "",
            "`slotwise trace --status failed` lists the failures, and `slotwise why KIND` sums them up.",
        ]
    return "\n".join(lines)


def time_left_text(left: Mapping[str, Any] | None) -> str:
    if not left:
        return ""
    return f"{'at least' if left['at_least'] else 'about'} {format_duration(math.ceil(left['seconds']))} left"


def _kinds_table(kinds: list[Mapping[str, Any]], totals: Mapping[str, int]) -> str:
    statuses = [status for status in STATUS_ORDER if totals[status]]
    rows = [(kind["name"], [kind["tasks"][status] for status in statuses]) for kind in kinds]
    if len(kinds) == MOST_KINDS:
        rest = [max(0, totals[status] - sum(kind["tasks"][status] for kind in kinds)) for status in statuses]
        if any(rest):
            rows.append(("(other kinds)", rest))
    return table(("kind", *statuses), [(name, *(f"{count:,}" for count in counts)) for name, counts in rows])


def why_line(task: Mapping[str, Any]) -> str:
    verdict = "failed: " if task["status"] == "failed" else ""
    return f"{task_label(task)}: {verdict}{task['reason']}"


def group_lines(group: Mapping[str, Any]) -> Iterator[str]:
    tasks, count = group["tasks"], group["count"]
    if count == len(tasks) == 1:
        yield why_line(tasks[0])
        return
    # The group's reason leaves out particulars. If all its tasks have the same ones, those are shown.
    own = {task["reason"] for task in tasks}
    is_exact = len(own) == 1 and count == len(tasks) and group["status"] in ("failed", "waiting")
    reason = own.pop() if is_exact else group["reason"]
    yield f"{count:,} {group['status']}{reason and ': '}{reason}"
    more = f", and {count - len(tasks):,} more" if count > len(tasks) else ""
    yield f"  {', '.join(map(task_label, tasks))}{more}"


def waiting_lines(groups: list[Mapping[str, Any]]) -> list[str]:
    lines = [
        f"  {group['count']:,}{group['name'] and ' x '}{group['name']}: {group['reason']}"
        for group in groups[:_MOST_REASONS]
    ]
    if rest := sum(group["count"] for group in groups[_MOST_REASONS:]):
        lines.append(f"  and {rest:,} more; ask with `slotwise why ID`")
    return lines
