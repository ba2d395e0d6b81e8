"""The environment, as a source of settings that lies over the file."""

import os
import re
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource

from slotwise.config.pool_defaults import merged
from slotwise.config.pools import SHORT_FORMS
from slotwise.model.errors import InputError
from slotwise.parsing.keys import KeyPath, suggestion

_PREFIX = "SLOTWISE_"
_SEPARATOR = "__"
_TABLES_OF_VARIABLES = (["spark", "env"], ["task", "environment"])
"""Their keys name variables of the workers, in which letter case matters."""


class Environment(EnvSettingsSource):
    """Reads `SLOTWISE_` variables, and removes their keys from `tables` so that each is replaced whole."""

    def __init__(self, settings: type[BaseSettings], tables: dict[str, Any]) -> None:
        super().__init__(settings, case_sensitive=True, env_nested_delimiter="\0")
        self.variables: dict[KeyPath, str] = {}
        """These are the variables, by the key that each sets, as the file spells it."""
        pools = list(tables["pools"]) if isinstance(tables.get("pools"), dict) else []
        for variable in sorted(os.environ):
            if not variable.upper().startswith(_PREFIX) or _SEPARATOR not in variable:
                continue
            keys = _keys_in(variable)
            if keys[0] not in settings.model_fields:
                raise InputError(
                    f"{variable}: there is no such table; {suggestion(keys[0], settings.model_fields)}"
                )
            if keys[0] == "pools" and pools and keys[1] not in map(as_variable, pools):
                raise InputError(f"{variable}: the file has no such pool; {suggestion(keys[1], pools)}")
            self.variables[_take_out(tables, keys)] = variable

    def __call__(self) -> dict[str, Any]:
        overrides: dict[str, Any] = {}
        # One variable at a time, so that an error can name it.
        for key, variable in self.variables.items():
            self.env_vars = {"\0".join(map(str, key)): os.environ[variable]}
            try:
                overrides = merged(overrides, super().__call__())
            except (ValueError, RecursionError):
                raise InputError(
                    f'{variable}: this takes a list or a table; write it as JSON, like ["a", "b"]'
                ) from None
        return overrides


def as_variable(key: str) -> str:
    """Returns a key as a variable's name can spell it."""
    return re.sub(r"[-.]", "_", key.lower())


def _keys_in(variable: str) -> list[str]:
    *tables, last = variable[len(_PREFIX) :].split(_SEPARATOR)
    tables = [table.lower() for table in tables]
    return [*tables, last if tables[-2:] in _TABLES_OF_VARIABLES else last.lower()]


def _take_out(table: dict[str, Any], keys: list[str]) -> KeyPath:
    """Remove the key that `keys` lead to, and return its path as the file spells it."""
    key = next((name for name in table if as_variable(name) == keys[0].lower()), keys[0])
    if len(keys) == 1:
        table.pop(key, None)
        return (key,)
    if not isinstance(inner := table.get(key), dict):
        table[key] = {SHORT_FORMS[key]: inner} if key in SHORT_FORMS and inner is not None else {}
    return (key, *_take_out(table[key], keys[1:]))
