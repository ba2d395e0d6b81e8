"""Tasks, as `status`, `plan` and `why` print them."""

from collections.abc import Mapping
from typing import Any

_MOST_REASONS = 20  # A screenful.


def waiting_lines(groups: list[Mapping[str, Any]]) -> list[str]:
    lines = [
        f"  {group['count']:,}{group['name'] and ' x '}{group['name']}: {group['reason']}"
        for group in groups[:_MOST_REASONS]
    ]
    if rest := sum(group["count"] for group in groups[_MOST_REASONS:]):
        lines.append(f"  and {rest:,} more; ask with `slotwise why ID`")
    return lines
