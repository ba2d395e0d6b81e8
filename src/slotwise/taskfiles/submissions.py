"""An untrusted document, checked whole and expanded into a submission."""

from collections.abc import Iterator
from typing import Annotated, Any, Required

from pydantic import ConfigDict, Field, SkipValidation, TypeAdapter, with_config
from typing_extensions import TypedDict

from slotwise.model.environments import portable
from slotwise.model.errors import InputError
from slotwise.model.tasks import Submission, TaskSpec
from slotwise.model.units import format_size
from slotwise.parsing.keys import BadKey, check_keys, shown
from slotwise.parsing.limits import COMMAND_BYTES, EACH_VALUES, EXPANDED_BYTES, LINKS, TASKS
from slotwise.parsing.toml import TOO_DEEP
from slotwise.taskfiles.drafts import (
    BadDraft,
    Draft,
    anchor,
    expand,
    expanded_bytes,
    has_braces_in_paths,
    unescape_paths,
)
from slotwise.taskfiles.gates import link
from slotwise.taskfiles.kinds import UNKNOWN_PROGRAM, program_name
from slotwise.taskfiles.layers import Keys, Layers
from slotwise.taskfiles.task_keys import TaskKeys, Text, read_keys, validated
from slotwise.taskfiles.texts import TOO_LONG, text_size
from slotwise.taskfiles.unfilled import check_filled

_UNNAMED = "the submission"
_FLAGS = ("cpus", "memory", "time", "retries")


@with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Document(TypedDict, total=False):
    """Tasks that are accepted together or not at all."""

    source: Text
    """Where the tasks came from, for messages."""
    workdir: Required[Text]
    """The absolute folder that tasks run in, and that their paths start from."""
    defaults: SkipValidation[TaskKeys]
    flags: dict[str, Any]
    """`cpus`, `memory`, `time` and `retries`, which override `defaults`."""
    labels: dict[Text, SkipValidation[TaskKeys]]
    tasks: Required[list[SkipValidation[str | TaskKeys]]]
    """Each is a line for the shell, or a table of keys."""
    lines: Annotated[list[int], Field(fail_fast=True)]
    """The line of the source that each task starts on, for messages."""
    fail_fast: bool
    """Cancel the rest when one task has failed for good."""
    environment: dict[Text, Text]
    """Variables for all the tasks, under what their pool sets up. They are kept only until the tasks end."""


_DOCUMENT = TypeAdapter(Document)


def build_submission(document: object) -> Submission:
    """Checks a document, and returns its tasks expanded and linked. Raises InputError."""
    checked = _checked(document)
    source, folder = checked.get("source", ""), checked["workdir"]
    layers = _layers(checked)
    try:
        drafts = list(_expanded(_drafts(checked, layers), layers, folder))
        link(drafts)
    except BadDraft as bad:
        raise InputError(bad.problem.at(_place(checked, bad.entry))) from None
    # Popping frees each draft as its task is made.
    drafts.reverse()
    tasks = [_task(drafts.pop()) for _ in range(len(drafts))]
    return Submission(
        tasks,
        source,
        checked.get("fail_fast", False),
        folder,
        environment=portable(checked.get("environment", {})),
    )


def document_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a document, with no references, so that it can stand inside another."""
    schema = _DOCUMENT.json_schema()
    definitions = schema.pop("$defs")

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return [inlined(item) for item in part]
        if not isinstance(part, dict):
            return part
        target = definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else {}
        return {key: inlined(item) for key, item in (target | part).items() if key != "$ref"}

    return {key: inlined(part) for key, part in schema.items()}


def _checked(document: object) -> Document:
    if not isinstance(document, dict):
        raise InputError(
            f'{_UNNAMED}: this must be an object, like {{"workdir": "/data", "tasks": ["true"]}}'
        )
    source = document.get("source")
    try:
        check_keys(document, Document.__annotations__)
        checked = validated(_DOCUMENT, {key: value for key, value in document.items() if value is not None})
        if not checked["workdir"].startswith("/"):
            raise BadKey("this must be an absolute path; start it with /", "workdir")
        if not checked["tasks"]:
            raise BadKey("it has no tasks; add at least one")
        if len(checked["tasks"]) > TASKS:
            raise BadKey(f"it has more than {TASKS:,} tasks, the limit; split it")
        if "lines" in checked and len(checked["lines"]) != len(checked["tasks"]):
            raise BadKey("this needs one number a task; mend it, or leave it out", "lines")
    except BadKey as problem:
        raise InputError(
            problem.at(shown(source) if source and isinstance(source, str) else _UNNAMED)
        ) from None
    return checked


def _layers(document: Document) -> Layers:
    source = document.get("source") or _UNNAMED

    def read(table: object, *path: str) -> Keys:
        try:
            keys = read_keys(table)
            if "label" in keys and path[0] == "labels":
                raise BadKey("a label cannot have labels; list both on the task", "label")
        except BadKey as problem:
            raise InputError(problem.under(*path).at(source)) from None
        except RecursionError:
            raise InputError(BadKey(TOO_DEEP, *path).at(source)) from None
        return keys

    try:
        check_keys(document.get("flags", {}), _FLAGS)
        flags = read_keys(document.get("flags", {}))
    except BadKey as problem:
        raise InputError(f"--{shown(str(problem.path[0]))}: {problem}") from None
    base = (
        {"workdir": document["workdir"], "env": {}} | read(document.get("defaults", {}), "defaults") | flags
    )
    labels = {name: read(table, "labels", name) for name, table in document.get("labels", {}).items()}
    return Layers(base, labels)


def _drafts(document: Document, layers: Layers) -> list[Draft]:
    """Returns a draft for each entry, if all that they expand to is within the limits."""
    drafts, folder = [], document["workdir"]
    tasks = values = links = size = 0
    for index, entry in enumerate(document["tasks"]):
        try:
            draft = layers.draft(index, entry)
            if draft.rows:
                check_filled(draft, folder)
            elif has_braces_in_paths(draft):
                check_filled(draft, folder)
                unescape_paths(draft, folder)
            count = draft.rows.count if draft.rows else 1
            if (tasks := tasks + count) > TASKS:
                raise _past(f"{TASKS:,} tasks", "each")
            if draft.rows and (values := values + count * len(draft.rows.keys)) > EACH_VALUES:
                raise _past(f"{EACH_VALUES:,} values of `each`", "each")
            if (links := links + count * (len(draft.after) + len(draft.after_each))) > LINKS:
                raise _past(f"{LINKS:,} links between tasks", "after" if draft.after else "after_each")
            if (size := size + expanded_bytes(draft)) > EXPANDED_BYTES:
                raise _past(f"{format_size(EXPANDED_BYTES)} of commands, paths and environments")
        except BadKey as problem:
            raise InputError(problem.at(_place(document, index))) from None
        except RecursionError:
            raise InputError(f"{_place(document, index)}: {TOO_DEEP}") from None
        drafts.append(draft)
    return drafts


def _past(limit: str, *path: str) -> BadKey:
    return BadKey(f"this takes the submission past its limit of {limit}; split the work into several", *path)


def _expanded(entries: list[Draft], layers: Layers, folder: str) -> Iterator[Draft]:
    for entry in entries:
        # A placeholder may stand for the program.
        program_varies = entry.rows and not entry.named and entry.request.kind == UNKNOWN_PROGRAM
        try:
            for draft in expand(entry, entry.rows, folder) if entry.rows else (entry,):
                if program_varies:
                    draft.request = layers.request(draft.request, program_name(draft.command))
                if draft.command.setup:
                    _check_script(draft)
                anchor(draft, folder)
                yield draft
        except BadKey as problem:
            raise BadDraft(entry, problem) from None


def _check_script(draft: Draft) -> None:
    run = draft.command.run
    if isinstance(run, str) and text_size(draft.command.setup) + text_size(run) > COMMAND_BYTES:
        raise BadKey(f"with the command, {TOO_LONG}", "setup")


def _task(draft: Draft) -> TaskSpec:
    return TaskSpec(
        draft.request,
        draft.command,
        draft.priority,
        draft.each,
        draft.inputs,
        draft.member_of,
        draft.awaits,
        None,
        draft.claims,
        draft.basis,
    )


def _place(document: Document, index: int) -> str:
    """Returns where an entry stands, like `tasks.toml, line 12, task "align"`."""
    entry = document["tasks"][index]
    name = entry.get("name") if isinstance(entry, dict) else None
    parts = [document.get("source") or _UNNAMED]
    parts.append(f"line {document['lines'][index]}" if "lines" in document else f"entry {index + 1}")
    if name and isinstance(name, str):
        parts.append(f'task "{shown(name)}"')
    return ", ".join(parts)
