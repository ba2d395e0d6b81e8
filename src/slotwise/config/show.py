"""The settings written out, with no secret in them, and their schema."""

import re
from typing import Any

import tomlkit
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from slotwise.config.pool_defaults import POOL_DEFAULTS
from slotwise.config.settings import Settings
from slotwise.model.units import exact_size
from slotwise.parsing.fields import READABLE

_HIDDEN = "***"
_PARTIAL = "Partial"
_SECRET = r"(?:token|secret|passw(?:or)?d|credentials?|(?:api|access|private|secret)[-_.]?key|signature)"
_SECRET_KEY = re.compile(rf"{_SECRET}(?!.*(?:file|path)$)", re.IGNORECASE)
_BEFORE_HOST = r"(?=@(?!sha256:))"
_CREDENTIALS = (
    re.compile(rf"(://)(?:[^/\s:]+:(?!\d+/)\S+|[^/\s]+){_BEFORE_HOST}"),
    re.compile(rf'((?<![^\s"]))[^/\s:@"]+:[^/\s]+{_BEFORE_HOST}'),
    re.compile(rf"((?:{_SECRET}|[?&](?:key|sig|auth))=)[^&,\s]+", re.IGNORECASE),
)


def show_settings(settings: Settings) -> dict[str, Any]:
    """Returns every setting in force, ready for JSON, in seconds and bytes."""
    return _without_secrets(settings.model_dump(mode="json", by_alias=True))


def settings_toml(settings: Settings) -> str:
    """Returns a configuration file that gives these settings, but for their secrets."""
    tables = settings.model_dump(mode="json", by_alias=True, exclude_none=True, context=READABLE)
    return tomlkit.dumps(_without_secrets(tables))


def settings_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a configuration file."""
    schema = Settings.model_json_schema(schema_generator=_AsTyped)
    properties, whole_pools = schema["properties"], schema["properties"]["pools"]
    schema["$defs"] |= {_PARTIAL + name: _partial(table) for name, table in schema["$defs"].items()}
    properties["pools"] = _partial(whole_pools)
    properties[POOL_DEFAULTS] = properties["pools"]["additionalProperties"]
    with_no_defaults = {"if": {"required": [POOL_DEFAULTS]}, "else": {"properties": {"pools": whole_pools}}}
    return {"$schema": _AsTyped.schema_dialect, **schema, **with_no_defaults}


def _partial(schema: Any) -> Any:
    """With `[pool_defaults]`, any key of a table may be set elsewhere, even the one that says its kind."""
    if isinstance(schema, list):
        return [_partial(item) for item in schema]
    if isinstance(schema, str):
        return schema.replace("#/$defs/", f"#/$defs/{_PARTIAL}")
    if not isinstance(schema, dict):
        return schema
    return {
        "anyOf" if key == "oneOf" else key: _partial(value)
        for key, value in schema.items()
        if key not in ("required", "discriminator")
    }


def without_credentials(text: str) -> str:
    """Returns `text` without the user, the password and the tokens of any URL in it."""
    for pattern in _CREDENTIALS:
        text = pattern.sub(rf"\g<1>{_HIDDEN}", text)
    return text


def _without_secrets(tables: dict[str, Any]) -> dict[str, Any]:
    # A pool's name may read like a secret's key.
    pools = {name: _masked(pool) for name, pool in tables["pools"].items()}
    return {key: pools if key == "pools" else _masked(table) for key, table in tables.items()}


def _masked(value: Any, is_secret: bool = False) -> Any:
    """Returns the value with every text hidden that is under a key that reads like a secret's."""
    if isinstance(value, dict):
        return {key: _masked(item, is_secret or bool(_SECRET_KEY.search(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, is_secret) for item in value]
    if isinstance(value, str):
        return _HIDDEN if is_secret else without_credentials(value)
    return value


def _any_case(words: list[str]) -> str:
    """Returns a pattern for the words in any letter case, for which JSON Schema has no flag."""
    spelled = (re.sub("[A-Za-z]", lambda m: f"[{m[0].lower()}{m[0].upper()}]", word) for word in words)
    return rf"^\s*({'|'.join(spelled)})\s*$"


class _AsTyped(GenerateJsonSchema):
    """Allows what the loader does: words in any letter case, and numbers and truth values in quotes."""

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        words = list(schema["expected"])
        return {"anyOf": [{"enum": words}, {"type": "string", "pattern": _any_case(list(map(str, words)))}]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {
            **super().int_schema(schema),
            "type": ["integer", "string"],
            "pattern": r"^\s*[-+]?[\d_.]+\s*$",
        }

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {**super().float_schema(schema), "type": ["number", "string"], "pattern": r"^[-+\d_.eE\s]+$"}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        words = ["true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1"]
        return {"anyOf": [{"enum": [True, False, 0, 1]}, {"type": "string", "pattern": _any_case(words)}]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        default = described.get("default")
        if default is None or isinstance(default, dict):
            described.pop("default", None)
        elif described.get("type") == "string" and isinstance(default, int):
            described["default"] = exact_size(default)
        return described
