"""Finds the files that a command runs directly, such as `fit.sh` in `bash fit.sh`.

Only a shell can tell for certain, so this errs towards too many: a file that does not exist costs nothing.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise

from slotwise.model.paths import is_within
from slotwise.model.tasks import Command

_TOKEN = re.compile(r"""\#[^\n]*|(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s;&|<>()`'"\\])++|[;&|<>()`\n]""", re.S)
_SEPARATORS = frozenset(";&|()`\n")
_NAMED_LIKE_A_SCRIPT = re.compile(
    r"(?<![\w./+~$}:-])([\w./+~-]+\.(?:sh|bash|py|R|r|Rmd|pl|rb|js|jl|lua|awk|sed|sql|jar))(?![\w./-])"
)
_INTERPRETER = re.compile(
    r"(ba|da|z|k|c|tc)?sh|(python|pypy|perl|ruby|php|lua|tclsh)[\d.]*|Rscript|julia|node"
)
_INLINE = re.compile(r"-\w*c|-|>")
"""After these, an interpreter's program is not in a file."""
_TAKES_A_VALUE = re.compile(r"-\w*o|-[IWXM]|-[npl]*[eE]")
_WRAPPERS = frozenset(
    re.findall(
        r"\S+",
        "! { if then elif else while until do time exec command env nice nohup timeout stdbuf taskset xargs"
        " flock srun mpirun mpiexec conda micromamba uv",
    )
)
_MOST_FOLDERS = 8  # In which a script is looked for. Each `cd` may double them.
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/etc/", "/dev/")
"""What is there differs from host to host, and changes with every update of the system."""


def scripts_of(command: Command) -> tuple[str, ...]:
    """Returns them as patterns. They count as inputs, except that they need not exist."""
    if command.call:
        return ()
    if isinstance(command.run, str):
        commands = list(_simple_commands(f"{command.setup}\n{command.run}"))
    else:
        commands = [*_simple_commands(command.setup), list(command.run)]
    folders, found, written = [command.workdir], dict[str, None](), list(command.written)

    def places(word: str) -> list[str]:
        word = os.path.expanduser(re.sub(r"^\$\{?PWD\}?/", "", word)).removeprefix("./")
        return [] if "$" in word else [os.path.join(folder, word) for folder in folders]

    for words in [*commands, ["", *command.env.values()]] if command.env else commands:
        if words[0] in ("cd", "pushd") and len(words) > 1 and len(folders) < _MOST_FOLDERS:
            folders += places(words[1])
        # What the command builds and then runs is no input of it.
        written += (path for flag, word in pairwise(words) if flag in (">", "-o") for path in places(word))
        for path in (path for word in _run_by(words) for path in places(word)):
            is_system = path.startswith(_SYSTEM) and not is_within(path, command.workdir)
            if not (is_system or any(is_within(path, each) or is_within(each, path) for each in written)):
                found[glob.escape(path)] = None
    return tuple(found)


def _simple_commands(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in _TOKEN.findall(script.replace("\\\n", " ") + "\n"):
        if token in _SEPARATORS:
            if words:
                yield words
            words = []
        elif not token.startswith("#"):
            words.append("".join(shlex.split(token)) if re.search(r"""['"\\]""", token) else token)


def _run_by(words: Sequence[str]) -> Iterator[str]:
    """Yields a program that is named by a path, an interpreter's script, and what is named like one."""
    first = next((at for at, word in enumerate(words) if not re.match(r"\w+=", word)), len(words))
    for at, word in enumerate(words[first:], first):
        is_wrapped = word.startswith("./") and words[first].rpartition("/")[2] in _WRAPPERS
        if _INTERPRETER.fullmatch(word.rpartition("/")[2]) or (at == first and word in ("source", ".")):
            yield from _script_among(words[at:])
            break
        if (at == first and "/" in word) or is_wrapped:
            yield word
            if is_wrapped:
                break
    yield from (name for word in words if "." in word for name in _NAMED_LIKE_A_SCRIPT.findall(word))


def _script_among(words: Sequence[str]) -> Iterator[str]:
    """The first word is the interpreter."""
    for before, word in pairwise(words):
        if _INLINE.fullmatch(word):
            return
        is_value = _TAKES_A_VALUE.fullmatch(before) and not (before == "-e" and words[0].endswith("sh"))
        if is_value and before[-1] in "eE":
            return
        if not (is_value or word == "<" or word.startswith("-")):
            yield word.replace(".", "/") + ".py" if before == "-m" else word
            return
