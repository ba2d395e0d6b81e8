"""The `-c` option of the commands."""

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from slotwise.cli import app


def taking_a_configuration(command, words=()):
    if any("-c" in parameter.opts for parameter in command.params):
        yield " ".join(words)
    for name, inner in getattr(command, "commands", {}).items():
        yield from taking_a_configuration(inner, (*words, name))


@pytest.mark.parametrize("command", list(taking_a_configuration(get_command(app))))
def test_a_missing_configuration_is_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, f"{command} -c gone.toml")
    assert result.exit_code == 2
    assert "'gone.toml' does not exist" in result.stderr
