"""The kind of a task that has no name: its program's name, where that is certain.

The read-only token sees kinds, and the rest of a command may hold secrets. So the patterns here accept a
small part of the shell's grammar, in which it is plain where each word ends, and give up on all else.
"""

import re

from slotwise.model.tasks import Command
from slotwise.parsing.limits import NAME_LENGTH

UNKNOWN_PROGRAM = "shell"

_BLANK = r"(?:[ \t]|\\\n)"
_SINGLE_QUOTED = r"'[^']*+'"
_VARIABLE = r"""\$\$|\$\{[\w\#!][^{}()'"`\\$]*+\}|\$(?![({\['"\\])"""


def _double_quoted(expansion: str) -> str:
    return rf""""(?:[^"`\\$]++|\\.|{expansion}|\$(?=["']))*+\""""


def _in_parentheses(expansion: str) -> str:
    """A comment, a here-document, a subscript or a `case` could hold a `)` that closes nothing."""
    plain = r"""(?!case\b)[^()'"`\\$\#<\[]|<(?![<\\])|\\[^\n]"""
    return rf"\((?:{plain}|{_SINGLE_QUOTED}|{_double_quoted(expansion)}|{expansion})*+\)"


def _expansion(inner: str) -> str:
    """`inner` matches the expansions that may stand inside this one."""
    return rf"""{_VARIABLE}|\$\(\([\w $*/%+-]*+\)\)|\${_in_parentheses(inner)}|`[^`'"\\]*+`"""


_EXPANSION = _expansion(_expansion(_VARIABLE))
# Braces around a blank may be a placeholder, such as `{sample name}`, which becomes one word.
_VALUE = (
    rf"""(?:[^ \t\n;&|<>()'"`\\${{]++|\{{[^\s;&|<>()'"`\\${{}}]*+\}}|\\."""
    rf"|{_SINGLE_QUOTED}|{_double_quoted(_EXPANSION)}|{_EXPANSION})*+"
)
# After an assignment, `{` and `!` are the names of programs.
_ASSIGNMENT = (
    rf"[A-Za-z_]\w*+\+?=(?:{_in_parentheses(_EXPANSION)}|{_VALUE})(?:{_BLANK}*+[;\n]|{_BLANK}++(?![{{!(]))"
)
_first_word = re.compile(
    rf"(?:{_BLANK}|\n|\#[^\n]*+|\((?![(\\])|[{{!][ \t\n]|{_ASSIGNMENT})*+"
    r"(?!\d++[<>])"  # The number of a redirection.
    rf"""(\[\[?|(?:[^ \t\n;&|<>()'"`\\$\[]++|'[^'"]*+'|"(?:[^'"`\\$]++|{_VARIABLE})*+"|{_VARIABLE})++)"""
    rf"(?=[ \t\n;&|)]|[<>](?!\()|\Z)(?!{_BLANK}*+\({_BLANK}*+\))",  # `name ()` defines a function.
    re.ASCII | re.DOTALL,
).match
# An assignment, a URL or a whole command line in the program's place is a mistake, and names no program.
_file_name = re.compile(
    r"(?![^/]*[=\s]|.*(?:://|\s-))(?:.*/)?+((?!-)[\w.+\x80-\U0010ffff-]++|:|\[\[?)", re.DOTALL
).fullmatch


def program_name(command: Command) -> str:
    """Returns the name of the command's program, or `UNKNOWN_PROGRAM` where there is any doubt."""
    run = command.run
    if not isinstance(run, str):
        path = run[0]
    elif command.shell and not command.has_posix_shell:
        return UNKNOWN_PROGRAM
    # Most commands begin with a bare name, and there may be a million.
    elif (word := run.partition(" ")[0]).isalnum() and "()" not in run:
        return word[:NAME_LENGTH]
    elif first := _first_word(run):
        path = first[1].replace('"', "").replace("'", "")
    else:
        return UNKNOWN_PROGRAM
    name = _file_name(path)
    return name[1][:NAME_LENGTH] if name and name[1].isprintable() else UNKNOWN_PROGRAM
