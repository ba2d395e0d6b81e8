"""The audit, laid out for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slotwise.cli.terminal import table
from slotwise.model.events import CATALOGUE, Presence
from slotwise.model.units import counted

_MOST_SHOWN = 20  # A screenful.


def audit_text(found: Mapping[str, Any]) -> str:
    totals, placement = found["totals"], found["placement"]
    entities = ", ".join(counted(count, entity) for entity, count in found["entities"].items())
    lines = [
        table(("entity", "event", "count", "presence", ""), _counts(found)),
        "",
        f"Total: {counted(totals['events'], 'event')} of {entities}.",
    ]
    if running := [counted(count, entity) for entity, count in found["running"].items() if count]:
        lines.append(f"Not over yet, which is no fault: {', '.join(running)}.")
    if placement["tasks"]:
        lines.append(
            f"Placement tries per task: {placement['tries_per_task']:.2f} on average, "
            f"{placement['most_tries']:,} at most."
        )
    lines += _named("Gaps left by crashes, which are no fault:", found["gaps"], totals["gaps"])
    lines += _named("Faults:", found["violations"], totals["violations"])
    verdict = (
        "The record is whole."
        if found["ok"]
        else f"The audit found {counted(totals['violations'], 'fault')}."
    )
    return "\n".join([*lines, "", verdict])


def _counts(found: Mapping[str, Any]) -> Iterator[Sequence[str]]:
    lacking = {(gone["entity"], gone["event"]): gone["lacking"] for gone in found["missing"]}
    for entity, counts in found["counts"].items():
        for position, (name, count) in enumerate(counts.items()):
            presence, note = CATALOGUE[entity][name].presence, ""
            if absent := lacking.get((entity, name)):
                note = f"FAULT: missing from {counted(absent, entity)}"
            elif not count:
                note = "none, and none is needed" if presence is Presence.OPTIONAL else "none is due"
            yield "" if position else entity, name, f"{count:,}", presence, note


def _named(title: str, findings: Sequence[Mapping[str, Any]], total: int) -> list[str]:
    lines = [f"  {one['entity']} {one['id']} {one['problem']}" for one in findings[:_MOST_SHOWN]]
    if total > len(lines):
        lines.append(f"  and {total - len(lines):,} more; --json names the first {len(findings):,}")
    return ["", title, *lines] if lines else []
