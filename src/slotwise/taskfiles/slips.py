"""What a task file allows, and its author probably did not mean."""

import difflib
import re
from collections.abc import Collection, Iterator
from functools import lru_cache

from slotwise.model.tasks import Command
from slotwise.parsing.keys import shown
from slotwise.taskfiles.drafts import Draft, plain_texts
from slotwise.taskfiles.sheets import LIKELY_PLACEHOLDER

_AWK_WORDS = {"print", "printf", "next", "exit", "getline"}
_CLOSE = 0.75  # difflib's ratio. One slip in a word of four letters is just within it.
_STRICT = re.compile(r"\bset\b[^\n;]{0,100}?(\s-[a-zA-Z]*e|errexit)")
_NOT_CODE = re.compile(
    r"""<<-?\s*['"\\]?(\w+)['"]?[^\n]*\n.*?^\t*\1$|(?<!\S)\#[^\n]*|'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|(?:&&|\|)\s*""",
    re.S | re.M,
)


def misspelt_placeholders(draft: Draft) -> Iterator[str]:
    if draft.rows is None:
        return
    command = draft.command
    words = [command.run] if isinstance(command.run, str) else command.run
    for text in (*words, command.setup, *plain_texts(command, draft.inputs)):
        for name in re.findall(LIKELY_PLACEHOLDER, text):
            if key := _meant(name, draft.rows.keys):
                written, meant = f"{{{shown(name)}}}", f"{{{shown(key)}}}"
                yield f"{written} is no key of `each`, and stays as it is; did you mean {meant}?"


@lru_cache(maxsize=256)
def _meant(name: str, keys: Collection[str]) -> str | None:
    if name in keys or name.partition(" ")[0] in _AWK_WORDS:
        return None
    lowered = {key.lower(): key for key in keys}
    return next((lowered[near] for near in difflib.get_close_matches(name.lower(), lowered, 1, _CLOSE)), None)


def hidden_failures(command: Command) -> str:
    """A script's status is that of its last command."""
    run = command.run if isinstance(command.run, str) else ""
    if not (command.setup or "\n" in run) or not command.has_posix_shell:
        return ""
    options = [word for word in command.shell if not word.startswith("--")]
    if _STRICT.search(" ".join(["set", *options])) or _STRICT.search(command.setup):
        return ""
    for key, script, between in (("setup", command.setup, "[;\n]"), ("command", run, "\n")):
        code = _NOT_CODE.sub(lambda match: "" if match[0][0] == "#" else "x", script)
        if sum(bool(line.strip()) for line in re.split(between, code)) > 1 and not _STRICT.search(code):
            return (
                f"its `{key}` has several commands, and only a failure of the last counts. "
                'To stop at the first, set `shell = "bash -eo pipefail"`'
            )
    return ""
