"""The rules of docs/architecture.md that import-linter cannot check."""

import re

import pytest

from slotwise.providers.table import PROVIDERS
from tests.support import ROOT

SOURCE = ROOT / "src" / "slotwise"
KINDS = "|".join(PROVIDERS)
RULES = {
    "the lock": (r"\.lock\b", ("store/", "workloads/", "controller/")),
    # An export is sorted in a temporary database.
    "SQL that writes": (
        r"\b(INSERT( OR \w+)? INTO|UPDATE \w+ SET|DELETE FROM)\b",
        ("store/", "records/audit/exports"),
    ),
    "the scheduler": (r"\._?(dispatcher|scheduler\.(tasks|fleet|queues|placement))\b", ("workloads/tasks/",)),
    "a provider's kind": (rf"""([=!]=|\bcase|\bin) \(?"({KINDS})\"""", ()),
}


@pytest.mark.parametrize("rule", RULES)
def test_only_its_owners_touch(rule):
    pattern, owners = RULES[rule]
    found = [
        str(file.relative_to(SOURCE)) for file in SOURCE.rglob("*.py") if re.search(pattern, file.read_text())
    ]
    assert [name for name in found if not name.startswith(owners)] == []
    assert bool(found) == bool(owners)


def test_the_page_names_every_folder_and_only_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert all(f"`{folder.parent.name}`" in page for folder in SOURCE.glob("*/__init__.py"))
    for name in re.findall(r"`(?:slotwise/)?([a-z_/]+\.py)`", page):
        assert any(SOURCE.rglob(name)) or any((ROOT / "tests").rglob(name)), name
