"""The examples in config/ load, and the manual agrees with the code."""

import re
import tomllib

import jsonschema
import pytest
from pydantic import TypeAdapter

from slotwise.config.load import load_settings
from slotwise.config.settings import Settings
from slotwise.config.show import settings_schema, settings_toml
from slotwise.model.tasks import Growth, Retries
from slotwise.model.units import GB, format_size
from slotwise.parsing import limits
from slotwise.parsing.fields import choices_of
from slotwise.taskfiles.files import read_task_file
from slotwise.taskfiles.submissions import build_submission
from slotwise.taskfiles.task_keys import TASK_KEYS
from tests.support import ROOT

EXAMPLES = sorted((ROOT / "config").rglob("*.toml"))


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, languages):
    found = re.findall(rf"```(?:{languages})\n(.*?)```", page(name), re.DOTALL)
    assert found
    return found


def section(name, heading):
    return re.search(rf"^## [`\[]*{re.escape(heading)}[`\]]*\n(.*?)(?=^## |\Z)", page(name), re.M | re.S)[1]


def tables(model, path=""):
    """Each table of the configuration but the providers' and Spark's, with the models that it may be."""
    for key, choices in choices_of(model).items():
        inner = [choice for choice in choices if hasattr(choice, "model_fields")]
        if inner and key not in ("provider", "spark", "pool_defaults"):
            name = f"{path}{key}.NAME" if key == "pools" else path + key
            yield name, inner
            for table in inner:
                yield from tables(table, f"{name}.")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_loads(path, tmp_path):
    if "tasks" in path.name:
        assert build_submission(read_task_file(str(path), str(ROOT))).tasks
        return
    settings = load_settings(path)
    jsonschema.validate(tomllib.loads(path.read_text()), settings_schema())
    (tmp_path / "shown.toml").write_text(settings_toml(settings))
    assert load_settings(tmp_path / "shown.toml").model_dump() == settings.model_dump()


@pytest.mark.parametrize(("name", "models"), dict(tables(Settings)).items())
def test_the_manual_lists_every_setting_with_its_default(name, models):
    rows = dict(re.findall(r"^\| `(\w+)` \| `?(.*?)`? ?\|", section("configuration.md", name), re.M))
    fields = {key: field for model in reversed(models) for key, field in model.model_fields.items()}
    assert rows.keys() == fields.keys()
    for key, field in fields.items():
        if field.is_required() or field.default is None:
            assert not rows[key], key
        else:
            value = tomllib.loads(f"value = {rows[key]}")["value"]
            assert TypeAdapter(field.rebuild_annotation()).validate_python(value) == field.default, key


def test_the_manuals_configurations_load(tmp_path):
    for block in blocks("configuration.md", "toml"):
        (tmp_path / "s.toml").write_text(block)
        assert load_settings(tmp_path / "s.toml").pools


def test_the_manual_lists_every_task_key():
    assert set(re.findall(r"^\| `(\w+)`", section("task-files.md", "Keys"), re.M)) == set(TASK_KEYS)


def test_the_manual_states_every_limit():
    stated = section("task-files.md", "Limits") + page("configuration.md")
    for name, limit in vars(limits).items():
        if name.isupper() and name not in ("KB", "MB", "GB"):
            assert f" {format_size(limit) if name.endswith('BYTES') else f'{limit:,}'}" in stated, name


@pytest.mark.parametrize("name", ["task-files.md", "pipelines.md"])
def test_the_manuals_task_files_load(name, tmp_path):
    (tmp_path / "samples.csv").write_text(blocks("task-files.md", "csv")[0])
    cells = re.findall(r"\| `(\w+ = [^`]+)` \|(?: [^`|]+\|)?$", page(name), re.M)
    assert len(cells) > 5
    snippets = [
        f'[defaults]\neach = "samples.csv"\n[labels.big]\n[[task]]\ncommand = "true"\n{cell}'
        for cell in cells
    ]
    files = blocks(name, "toml|jsonl|text") if name == "task-files.md" else []
    for text in files + snippets:
        (tmp_path / "tasks").write_text(text)
        assert build_submission(read_task_file(str(tmp_path / "tasks"), str(tmp_path))).tasks


@pytest.mark.parametrize(
    ("directive", "key", "meaning"),
    [
        ("memory = { 3.GB * task.attempt }", "memory", Growth((3 * GB,), add=3 * GB)),
        ("memory = { 5.GB * 4 ** (task.attempt - 1) }", "memory", Growth((5 * GB,), times=4)),
        ("maxRetries 3", "retries", Retries(3)),
        ("maxRetries = { task.exitStatus == 140 ? 4 : 1 }", "retries", Retries(1, ((140, 4),))),
    ],
)
def test_a_nextflow_directive_stands_beside_a_form_that_means_the_same(directive, key, meaning):
    form = re.search(rf"`{re.escape(directive)}` \| `(.*)`", page("pipelines.md"))[1]
    (task,) = build_submission({"workdir": "/", "tasks": [{"command": "a", **tomllib.loads(form)}]}).tasks
    assert getattr(task.request, key) == meaning
