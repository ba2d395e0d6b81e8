"""The manual points at things that exist, and its examples run."""

import re
import subprocess
import sys

import pytest
import typer

from slotwise.cli import app
from slotwise.config.spark import SparkSettings
from slotwise.providers.ytsaurus.settings import YtsaurusSettings
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def python_example(using):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (example,) = [block for block in blocks if using in block]
    return example


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_table_of_commands_has_every_command():
    table = (ROOT / "docs/commands.md").read_text().split("\n\n")[2]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    commands = typer.main.get_command(app).commands
    assert set(re.findall(r"`(\w+)", first_cells)) == {name for name in commands if not commands[name].hidden}


@pytest.mark.parametrize(("page", "model"), [("spark.md", SparkSettings), ("ytsaurus.md", YtsaurusSettings)])
def test_the_table_of_a_pages_settings_has_every_key(page, model):
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / page).read_text(), re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == model.model_fields.keys() - {"kind"}


def test_the_sweep_runs_and_resumes_with_another_seed(project):
    sweep = re.search(r"```toml\n(.*?)```", (ROOT / "docs/running-tasks.md").read_text(), re.DOTALL)[1]
    project.slotwise("run", project.write("sweep.toml", sweep))
    assert (project / "total.txt").read_text().split() == ["10", "20", "20", "30", "40", "60"]
    project.write("sweep.toml", sweep.replace("20]", "20, 100]"))
    assert "6 kept" in project.slotwise("run", "sweep.toml", "--resume").stderr
    assert (project / "total.txt").read_text().split()[6:] == ["100", "200", "300"]


def test_the_executor_example_runs(project):
    script = project.python(python_example("slotwise.Executor("))
    assert (script.wait(), script.log()) == (0, "285\n")


def test_the_client_example_runs(project):
    project.serve()
    example = python_example("Client(")
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=project.folder, text=True)
    assert printed.split() == ["succeeded", "a", "succeeded", "b"]
