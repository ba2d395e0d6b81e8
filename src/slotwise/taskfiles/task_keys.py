"""The keys of a task, and what each accepts.

These are typed dictionaries rather than models, so that a validated table holds only the keys that
were written and layers merge with `|`.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from slotwise.config.pools import GpusOrCount
from slotwise.model.resources import CPU
from slotwise.model.tasks import Growth, Retries
from slotwise.parsing.fields import Count, Cpus, Duration, Period, Program, Size, listed
from slotwise.parsing.keys import BadKey, check_keys, shown
from slotwise.parsing.limits import NAME_LENGTH
from slotwise.parsing.problems import first_problem
from slotwise.taskfiles.each import Rows, read_each
from slotwise.taskfiles.texts import as_text, check_text

T = TypeVar("T")
_STRICT_KEYS = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def validated(adapter: TypeAdapter[T], value: object, *path: str | int) -> T:
    """Returns the value, checked and converted. Raises BadKey."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise first_problem(error, value).under(*path) from None


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("this cannot be true or false; write a number")
    return value


_NUMBER = BeforeValidator(_number)
_COUNT: TypeAdapter[int] = TypeAdapter(Annotated[Count, _NUMBER])
_FACTOR: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=1, le=1_000_000), _NUMBER])
_MILLICPUS: TypeAdapter[float] = TypeAdapter(
    Annotated[Cpus, _NUMBER, AfterValidator(lambda n: round(n * CPU))]
)
_BYTES: TypeAdapter[float] = TypeAdapter(Size)
_SECONDS: TypeAdapter[float] = TypeAdapter(Period)


@with_config(_STRICT_KEYS)
class Formula(TypedDict, total=False):
    """After `start`, each size is the last one `times` a factor, plus `add`, up to `max`."""

    start: str | float
    add: str | float
    times: float
    max: str | float


def _growth(value: object, amount: TypeAdapter[float]) -> Growth:
    if isinstance(value, dict):
        return _formula(value, amount)
    if not isinstance(value, list | tuple):
        return Growth((validated(amount, value),))
    rungs = tuple(validated(amount, rung, index) for index, rung in enumerate(value))
    if not rungs or any(lower >= higher for lower, higher in pairwise(rungs)):
        raise ValueError("the sizes must rise; list them from the smallest to the largest")
    return Growth(rungs)


def _formula(table: dict[str, Any], amount: TypeAdapter[float]) -> Growth:
    check_keys(table, Formula.__annotations__)
    parts = {key: validated(_FACTOR if key == "times" else amount, part, key) for key, part in table.items()}
    if "start" not in parts:
        raise BadKey("a formula needs its first size; add this key", "start")
    growth = Growth((parts["start"],), parts.get("add", 0), parts.get("times", 1), parts.get("max"))
    if not growth.is_formula:
        raise ValueError("this formula never grows; give it `add`, or `times` above 1, or write one size")
    if growth.max is not None and growth.max < parts["start"]:
        raise BadKey("this is below `start`; raise it", "max")
    return growth


def _memory(value: object) -> Growth | Literal["auto"]:
    return "auto" if isinstance(value, str) and value.strip().lower() == "auto" else _growth(value, _BYTES)


def _retries(value: object) -> Retries:
    if not isinstance(value, dict):
        return Retries(validated(_COUNT, value))
    counts = {str(key).lower(): validated(_COUNT, count, str(key)) for key, count in value.items()}
    default = counts.pop("default", 0)
    for key in counts:
        if not re.fullmatch("[1-9][0-9]{0,2}", key) or int(key) > 255:
            raise BadKey("this is not an exit status; write one from 1 to 255, or `default`", key)
    return Retries(default, tuple(sorted((int(key), count) for key, count in counts.items())))


def read_command(value: object) -> str | tuple[str, ...]:
    if isinstance(value, str) and value and not value.isspace():
        return check_text(value)
    if isinstance(value, list | tuple) and value and value[0] != "":
        return tuple(map(as_text, value))
    raise ValueError('there is nothing to run; write a line for the shell, or a list like ["bwa", "index"]')


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('this must be a table, like { THREADS = "4" }')
    variables = {}
    for name, text in value.items():
        try:
            if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
                raise ValueError(
                    "a variable's name is letters, digits and `_`, with no digit first; rename it"
                )
            variables[name] = as_text(text)
        except ValueError as error:
            raise BadKey(str(error), str(name)) from None
    return variables


def _name(name: str) -> str:
    if not name.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise ValueError(f'"{shown(name)}" has a control character; remove it')
    return name


def _read_by(read: Callable[[object], object], written_as: Any) -> PlainValidator:
    return PlainValidator(read, json_schema_input_type=written_as)


_Amount = str | float | list[str | float] | Formula
_Scalar = str | float | bool
_Each = dict[str, list[_Scalar] | _Scalar] | list[dict[str, _Scalar]] | list[list[_Scalar]]
_LISTED = BeforeValidator(listed, json_schema_input_type=str | list[str])

Text = Annotated[str, AfterValidator(check_text)]
_Path = Annotated[str, Field(min_length=1), AfterValidator(check_text)]
_Name = Annotated[str, Field(min_length=1, max_length=NAME_LENGTH), AfterValidator(_name)]
_Names = Annotated[tuple[_Name, ...], _LISTED, AfterValidator(lambda names: tuple(dict.fromkeys(names)))]


@with_config(_STRICT_KEYS)
class RequestKeys(TypedDict, total=False):
    """The keys that many tasks have alike."""

    label: _Names
    """Labels whose keys this task takes. A later one overrides an earlier."""
    cpus: Annotated[Growth, _read_by(lambda value: _growth(value, _MILLICPUS), _Amount)]
    memory: Annotated[Growth | Literal["auto"], _read_by(_memory, _Amount)]
    """A size, a ladder of sizes, a formula, or `auto`."""
    time: Annotated[Growth, _read_by(lambda value: _growth(value, _SECONDS), _Amount)]
    gpus: GpusOrCount
    retries: Annotated[Retries, _read_by(_retries, int | dict[str, int])]
    """A count, or counts by exit status with a `default`."""
    retry_delay: Duration
    pools: _Names
    supervisor: bool
    allow_failed: bool
    restartable: bool
    """It saves its progress, so it may be stopped for time and run again."""
    grace: Duration
    """The time between SIGTERM and SIGKILL."""


@with_config(_STRICT_KEYS)
class OwnKeys(TypedDict, total=False):
    """The keys that often differ from task to task."""

    name: _Name
    command: Annotated[str | tuple[str, ...], _read_by(read_command, str | list[_Scalar])]
    """A string goes through the shell; a list runs directly."""
    each: Annotated[Rows, _read_by(read_each, _Each)]
    """Lists whose product gives the tasks; or a table a task; or a header and then a list a task."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31 - 1), _NUMBER]
    after: _Names
    after_each: _Names
    inputs: Annotated[tuple[_Path, ...], _LISTED]
    outputs: Annotated[tuple[_Path, ...], _LISTED]
    """Paths that it must leave, and that are moved aside before each attempt. A folder ends with `/`."""
    env: Annotated[dict[str, str], _read_by(_environment, dict[str, _Scalar])]
    workdir: _Path
    shell: Annotated[Program, AfterValidator(lambda words: tuple(map(check_text, words)))]
    setup: Text
    stdout: _Path
    stderr: _Path


@with_config(_STRICT_KEYS)
class TaskKeys(OwnKeys, RequestKeys, total=False):
    """A task, or the defaults or a label that tasks draw on."""


TASK_KEYS = dict.fromkeys(TaskKeys.__annotations__)
REQUEST_KEYS = frozenset(RequestKeys.__annotations__)
_TASK: TypeAdapter[Any] = TypeAdapter(TaskKeys)


def read_keys(table: object) -> dict[str, Any]:
    """Returns the table's values, checked and converted. A null is a key left out. Raises BadKey."""
    if isinstance(table, dict):
        check_keys(table, TASK_KEYS)
        if None in table.values():
            table = {key: value for key, value in table.items() if value is not None}
    keys: dict[str, Any] = validated(_TASK, table)
    return keys
