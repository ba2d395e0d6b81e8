"""The service and its pools, as `status` and `plan` print them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from slotwise.cli.terminal import table
from slotwise.model.units import format_duration

_MOST_APPLICATIONS = 20  # A screenful.
_CHANGE_PREFIXES = {
    "done": "",
    "partial": "done in part: ",
    "failed": "failed: ",
    "planned": "only planned: ",
}


def pools_text(found: Mapping[str, Any]) -> str:
    state = "running" if found["running"] else "not running; this is how it left things"
    lines = [f"The service is {state}{' (a dry run)' if found['dry_run'] else ''}."]
    lines += [f"Problem: {found['problem']}"] if found["problem"] else []
    lines += service_warnings(found)
    columns = ("slots", "workers", "busy", "booting", "waiting")
    rows = [(p["name"], p["provider"], *(p[column] for column in columns)) for p in found["pools"]]
    lines += ["", table(("pool", "provider", *columns), rows), *_decision_lines(found["pools"])]
    for pool in found["pools"]:
        if pool["stale"]:
            last = pool["last_good_tick"]
            age = (
                f"its last good reading is {format_duration(time.time() - last)} old"
                if last
                else "never read"
            )
            lines.append(f'Pool "{pool["name"]}" is stale: {age}.')
        if (
            pool["observing"] not in ("", *(each["text"] for each in pool["overrides"]))
            and not found["dry_run"]
        ):
            lines.append(f'Pool "{pool["name"]}" only observes: {pool["observing"]}')
        lines += [f'Pool "{pool["name"]}": {warning}' for warning in pool_warnings(pool)]
        lines += application_lines(pool)
    return "\n".join(lines)


def _decision_lines(pools: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the pools' last decisions, for below the table. Pools that decided alike share a line."""
    names = defaultdict(list)
    for pool in pools:
        names[" ".join(_decision(pool).split())].append(pool["name"])
    lines = [f"  {', '.join(alike)}: {decision}" for decision, alike in names.items()]
    return ["", "Last decisions:", *lines] if lines else []


def _decision(pool: Mapping[str, Any]) -> str:
    change = pool["change"]
    return f"{_CHANGE_PREFIXES[change['outcome']]}{change['reason']}" if change else str(pool["reason"])


def service_warnings(status: Mapping[str, Any]) -> list[str]:
    lines = []
    if why := status["rejected_configuration"]:
        lines.append(f"The service rejected its changed configuration, and keeps the last good one: {why}")
    return [*lines, *status.get("warnings", ())]


def pool_warnings(pool: Mapping[str, Any]) -> list[str]:
    lines, change = [*(each["text"] for each in pool["overrides"]), *pool["warnings"]], pool["change"]
    if change and change["outcome"] == "failed":
        changes = f"{change['tries']:,} changes" if change["tries"] > 1 else "change"
        lines.insert(0, f"its last {changes} failed: {change['detail']}")
    elif change and change["detail"]:
        lines.insert(0, change["detail"])
    if (failure := pool["start_failure"]) and "probing" not in pool["reason_codes"]:
        lines.append(f"its last start failed: {failure}")
    return lines


def application_lines(pool: Mapping[str, Any]) -> list[str]:
    notes = pool["applications"]
    lines = [
        f'Application "{note["name"]}" ({note["id"]}) {note["text"]}.' for note in notes[:_MOST_APPLICATIONS]
    ]
    if len(notes) > _MOST_APPLICATIONS:
        lines.append(f"And {len(notes) - _MOST_APPLICATIONS:,} more; see --json.")
    return lines
