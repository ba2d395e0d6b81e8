"""The benchmarks are too slow for the suite, but what they take from the project must still exist."""

import ast
from pkgutil import resolve_name

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("file", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda file: file.name)
def test_its_imports_of_the_project_resolve(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("slotwise", "tests")):
            for imported in node.names:
                resolve_name(f"{node.module}.{imported.name}")
