"""The base and the field types of every table that users write."""

import functools
import os
import shlex
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    field_validator,
    model_validator,
)

from slotwise.model.units import exact_duration, exact_size, parse_duration, parse_size
from slotwise.parsing.keys import BadKey, check_keys

FOLDER: ContextVar[Path | None] = ContextVar("folder", default=None)
"""While it is set, tables make their paths absolute against it."""
READABLE = "readable"
"""The context under which `model_dump` writes sizes and durations with their units."""


def _with_units(write: Callable[[Any], str]) -> PlainSerializer:
    def serialize(value: Any, info: SerializationInfo) -> Any:
        return write(value) if info.context == READABLE and isinstance(value, int | float) else value

    return PlainSerializer(serialize)


def listed(value: object) -> object:
    """Returns a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _words(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("a quote is not closed; close it, or write the words as a list") from None


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.split() == [url]:
            return url
    except ValueError:
        pass
    raise ValueError('this is not a web address; write it like "https://host:8470"')


_SIZE = BeforeValidator(parse_size, json_schema_input_type=str)
_DURATION = BeforeValidator(parse_duration, json_schema_input_type=str | float)

Size = Annotated[int, Field(gt=0), _SIZE, _with_units(exact_size)]
Duration = Annotated[float, Field(ge=0), _DURATION, _with_units(exact_duration)]
Period = Annotated[float, Field(gt=0), _DURATION, _with_units(exact_duration)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Cpus = Annotated[float, Field(ge=0.001, le=1_000_000)]
Url = Annotated[str, AfterValidator(_web_address)]
Program = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(_words, json_schema_input_type=str | list[str])
]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        choices = choices_of(cls)
        for key in table:
            if key not in choices and (home := _home_of(key, cls)):
                raise BadKey(f"this key belongs in the `{home}` table; move it there", key)
        check_keys(table, choices)
        return {key: _spelled(key, value, choices[key]) for key, value in table.items()}

    @field_validator("*")
    @classmethod
    def _absolute(cls, value: object) -> object:
        return _anchored(value, folder) if (folder := FOLDER.get()) else value


@functools.cache
def choices_of(table: type[BaseModel]) -> dict[str, list[Any]]:
    """Returns, for each key, the types and the fixed words that its value may be or hold."""
    return {
        field.alias or name: list(_leaves(field.annotation)) for name, field in table.model_fields.items()
    }


def _leaves(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        yield annotation
    elif origin is Literal:
        yield from arguments
    else:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _leaves(argument)


def _home_of(key: str, table: type[BaseModel]) -> str | None:
    """Returns the inner table that has this key."""
    for name, choices in choices_of(table).items():
        if any(key in getattr(choice, "model_fields", ()) for choice in choices):
            return f"{name}.NAME" if get_origin(table.model_fields[name].annotation) is dict else name
    return None


def _spelled(key: str, value: object, choices: list[Any]) -> object:
    """Returns the value, with a fixed word in any letter case spelled as the table has it."""
    if isinstance(value, bool) and bool not in choices and (int in choices or float in choices):
        raise BadKey("this cannot be true or false; write a number", key)
    if isinstance(value, str):
        word = value.strip().lower()
        return next(
            (choice for choice in choices if isinstance(choice, str) and choice.lower() == word), value
        )
    return value


def _anchored(value: object, folder: Path) -> object:
    if isinstance(value, Path):
        if "\0" in str(value):
            raise ValueError("a path cannot hold a NUL character; remove it")
        return folder / os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if type(value) in (tuple, list) and isinstance(value, tuple | list):
        return type(value)(_anchored(item, folder) for item in value)
    if isinstance(value, dict):
        return {key: _anchored(item, folder) for key, item in value.items()}
    return value
