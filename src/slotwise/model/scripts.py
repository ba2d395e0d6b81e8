"""Finds the files that a command runs directly, such as `fit.sh` in `bash fit.sh`."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from string import Template

from slotwise.model.paths import is_within
from slotwise.model.tasks import Command

_TOKEN = re.compile(r"""\#[^\n]*|(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s;&|<>()`'"\\])++|[;&|<>()`\n]""", re.S)
_SEPARATORS = frozenset(";&|()`\n")
_INTERPRETER = re.compile(
    r"(ba|da|z|k|c|tc)?sh|(python|pypy|ipython|perl|ruby|php|lua|tclsh)[\d.]*|Rscript|julia|node|octave|gnuplot"
    r"|torchrun|spark-submit"
)
_FILE_OPTIONS = {"awk": "-f", "gawk": "-f", "sed": "-f", "R": "-f", "psql": "-f", "java": "-jar"}
_INLINE = frozenset({"-c", "-e", "-E", "-ne", "-pe", "-lc", "-ec", "-"})
"""After these, an interpreter's program is not in a file."""
_WRAPPERS = frozenset(
    re.findall(
        r"\S+",
        "! { if then elif else while until do time exec command env nice nohup timeout stdbuf taskset xargs"
        " srun mpirun mpiexec",
    )
)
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
    folder, found, written = command.workdir, dict[str, None](), list(command.written)

    def resolved(word: str) -> str:
        word = Template(word).safe_substitute(command.env, PWD=folder) if "$" in word else word
        return os.path.join(folder, os.path.expanduser(word).removeprefix("./"))

    for words in commands:
        if words[0] == "cd" and len(words) > 1:
            folder = resolved(words[1])
        for path in map(resolved, _run_by(words)):
            is_system = path.startswith(_SYSTEM) and not is_within(path, command.workdir)
            if not (is_system or "$" in path or any(is_within(path, each) for each in written)):
                found[glob.escape(path)] = None
        # What the command builds and then runs is no input of it.
        written += (resolved(words[at + 1]) for at in range(len(words) - 1) if words[at] in (">", "-o"))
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
    """Yields the program, if it is named by a path, and the script of an interpreter."""
    is_program = True
    for at, word in enumerate(words):
        name = word.rpartition("/")[2]
        if _INTERPRETER.fullmatch(name) or (is_program and word in ("source", ".")):
            yield from _script_among(words[at + 1 :])
            return
        if (option := _FILE_OPTIONS.get(name)) and option in words[at:-1]:
            yield words[words.index(option, at) + 1]
            return
        if is_program and not (name in _WRAPPERS or re.match(r"-|\w+=|\d[\w.]*$", word)):
            is_program = False
            if "/" in word:
                yield word


def _script_among(arguments: Sequence[str]) -> Iterator[str]:
    for at, word in enumerate(arguments):
        before = arguments[at - 1] if at else ""
        if word == ">" or (
            word in _INLINE and not re.search(r"\.\w*sh$", "".join(arguments[at + 1 : at + 2]))
        ):
            return
        if before == "-m" and not word.startswith("-"):
            yield word.replace(".", "/") + ".py"
            return
        if word != "<" and not word.startswith("-"):
            yield word
            # A word with no suffix after an option may be that option's value, as in `-o pipefail`.
            if "." in word or not before.startswith("-"):
                return
