"""A `spark-launch-yt` command line, as it was pasted from a terminal or a script."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from slotwise.model.errors import InputError

AUTOSCALER_FLAGS = {
    "--autoscaler-period": "period",
    "--autoscaler-sliding-window": "sliding_window_size",
    "--autoscaler-max-free-workers": "max_free_workers",
    "--autoscaler-slot-increment-step": "slots_increment_step",
}
"""Each with the `spark.autoscaler.` key that it sets."""
MULTI_OPERATION = "--enable-multi-operation-mode"

_WITH_A_VALUE = (
    *AUTOSCALER_FLAGS,
    "--worker-cores", "--worker-memory", "--worker-num",
    "--proxy", "--discovery-path", "--discovery-dir", "--params", "--conf",
)  # fmt: skip
_VARIABLES = {"YT_PROXY": "--proxy", "SPARK_YT_DISCOVERY_DIR": "--discovery-dir"}
_PROGRAM = re.compile(r"""(?<![\w-])spark-launch-yt["']?(?=\s+(?:\\\s+)?(?:> )?["']?[-–—$])""")  # noqa: RUF001
_LAUNCH_FLAG = re.compile(r"(?<!\S)--(?:autoscaler|worker|discovery)-|--conf\b[^\n]*\s--conf\b")
_WORD = r"""(?:\$\([^()]*\)|`[^`]*`|'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\;&|])++"""
_TOKEN = re.compile(rf"""(?P<comment>\#[^\n]*)|(?P<word>{_WORD})|(?P<end>[;&|]|\n(?!-))|['"]""", re.DOTALL)
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
# What word processors and chats make of a command.
_TYPOGRAPHY = re.compile("[\u201c\u201d\u2018\u2019]|(?<!\\S)[\u2013\u2014]")


@dataclass(frozen=True, slots=True)
class Launch:
    values: dict[str, str] = field(default_factory=dict)
    """By flag. As in the launcher, the last one holds."""
    conf: list[str] = field(default_factory=list)
    """What follows each `--conf`."""
    others: list[str] = field(default_factory=list)
    """The other flags and variables, by name only, since a value may be a secret."""
    loose_words: int = 0
    """Those that belong to no flag."""


def is_launch(text: str) -> bool:
    return bool(_PROGRAM.search(text) or _LAUNCH_FLAG.search(text))


def parse_launch(text: str) -> Launch:
    """Parses a command with no blank or indented lines. Raises InputError, which quotes no value."""
    before, *commands = _PROGRAM.split(text)
    if len(commands) > 1:
        raise InputError(
            f"it has {len(commands)} spark-launch-yt commands. Import one at a time, with --name."
        )
    if not commands:
        first = re.search(r"(?<!\S)--", text)
        start = first.start() if first else 0
        before, commands = text[:start], [text[start:]]
    words, after = _words(re.sub(r"\\\n(?:> )?", " ", commands[0]))
    if any(_LAUNCH_FLAG.search(rest) or "spark.autoscaler." in rest.lower() for rest in (before, after)):
        raise InputError(
            "it has settings outside the spark-launch-yt command. "
            "End each line of the command but the last with a backslash, and remove the rest."
        )
    variables = dict(re.findall(rf"(?<!\S)([A-Za-z_]\w*)=({_WORD})", before))
    values = {flag: _unquoted(variables[name]) for name, flag in _VARIABLES.items() if name in variables}
    conf, others, loose = [], [name for name in variables if name not in _VARIABLES], 0
    for flag, given in _flags(words):
        if flag in _WITH_A_VALUE and not given:
            raise InputError(f"{flag} has no value. Add it.")
        if flag == "--conf":
            conf.append(given[0])
        elif flag in _WITH_A_VALUE:
            values[flag] = given[0]
        elif flag:
            others.append(flag)
        loose += len(given[1:] if flag else given)
    return Launch(values, conf, list(dict.fromkeys(others)), loose)


def _words(command: str) -> tuple[list[str], str]:
    """Returns the command's words, and the text after it. A line that starts with a flag continues it."""
    words: list[str] = []
    for token in _TOKEN.finditer(command):
        if token["end"]:
            return words, command[token.end() :]
        if _TYPOGRAPHY.match(token[0]) or re.match("[^='\"]*=[\u201c\u2018]", token[0]):
            raise InputError("it has curly quotes or long dashes. Replace them with straight quotes and --.")
        if token["word"]:
            words.append(_unquoted(token["word"]))
        elif not token["comment"]:
            raise InputError("a quote is never closed. Copy the whole command again.")
    return words, ""


def _unquoted(word: str) -> str:
    """A command substitution stays as a bare `$`: its result is unknown, and its text may hold a secret."""
    try:
        return "".join(shlex.split(re.sub(r"\$\([^()]*\)|`[^`]*`", "$", word)))
    except ValueError:
        raise InputError("a quote is never closed. Copy the whole command again.") from None


def _flags(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields each flag in full, with the words up to the next. As in the launcher, a prefix will do."""
    flag, given = "", list[str]()
    for word in words:
        name, equals, value = word.partition("=")
        if not _FLAG.fullmatch(name) or (flag.endswith("secret") and not given):
            given.append(word)
            continue
        yield flag, given
        meant = [full for full in (*_WITH_A_VALUE, MULTI_OPERATION) if full.startswith(name)]
        flag, given = meant[0] if len(meant) == 1 else name, [value] if equals else []
    yield flag, given
