"""Reading the configuration."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from slotwise.config.checks import check_settings
from slotwise.config.environment import Environment
from slotwise.config.pool_defaults import merged, where_written, with_defaults
from slotwise.config.settings import Settings
from slotwise.config.show import without_credentials
from slotwise.model.errors import InputError
from slotwise.parsing.fields import FOLDER
from slotwise.parsing.keys import BadKey, KeyPath, check_keys
from slotwise.parsing.limits import CONFIGURATION_BYTES
from slotwise.parsing.problems import first_problem
from slotwise.parsing.text import read_text
from slotwise.parsing.toml import parse_toml, place_of


def load_settings(path: Path | None) -> Settings:
    """Returns the file's settings, or the defaults, under the environment's overrides. Raises InputError."""
    text = read_text(path, CONFIGURATION_BYTES) if path else ""
    tables = parse_toml(text, str(path))
    if "task" in tables:
        raise InputError(f"{path}: this is a task file, not a configuration; give it to `run` or `submit`")
    folder = FOLDER.set(path.absolute().parent if path else Path.cwd())
    try:
        # The library would take such a key for one of its own options.
        check_keys([key for key in tables if key.startswith("_")], Settings.model_fields)
        settings = Settings(**deepcopy(tables))
        check_settings(settings)
    except (ValidationError, BadKey) as error:
        environment = Environment(Settings, tables)
        tables = merged(tables, environment())
        problem = where_written(_first_problem(error, tables), tables)
        place = _place(
            problem.path, environment.variables, place_of(problem.path, text, str(path)) if path else None
        )
        raise InputError(without_credentials(problem.at(place))) from None
    finally:
        FOLDER.reset(folder)
    return settings


def _first_problem(error: ValidationError | BadKey, tables: dict[str, Any]) -> BadKey:
    try:
        return error if isinstance(error, BadKey) else first_problem(error, with_defaults(tables))
    except BadKey as problem:
        return problem


def _place(key: KeyPath, variables: dict[KeyPath, str], in_file: str | None) -> str:
    """Returns the variable that set the key, or else the file and the variables that bear on its table."""
    for overridden, variable in variables.items():
        if key[: len(overridden)] == overridden:
            return variable
    table = key[: 2 if key[:1] == ("pools",) else 1]
    near = ", ".join(
        variable for overridden, variable in variables.items() if overridden[: len(table)] == table
    )
    if in_file is None:
        return near or "the environment"
    return f"{in_file} (with {near})" if near else in_file
