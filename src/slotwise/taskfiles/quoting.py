"""Where placeholders stand in a line for the shell, and how a value is written there.

Only a shell can parse shell code, so no value relies on this scanner for its safety. One that a shell could
act on is set as a variable before the script's first word, and its place names that variable. A place that
is misjudged here gets the wrong text, but never runs it. `Slot.quote` gives the command that people read.
"""

import re
import shlex
from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import NamedTuple

from slotwise.parsing.keys import shown

Quote = Callable[[str], str]

_BRACES = re.compile(r"(?<!\$)\{([^{}]+)\}")
_is_name = re.compile(r"(?=.*[^\W\d])\w++(?:[ .-]\w++)*+").fullmatch
"""Words joined as in a column's name, and not only numbers. `a..z`, `3` and `.Id` are not names."""
VARIABLE = "<variable>"


class Slot(NamedTuple):
    """A stretch of the text: a placeholder or, with no key, fixed text that is rewritten."""

    start: int
    end: int
    key: str | None
    with_variable: str
    quote: Quote = str
    document_end: str = ""
    """The word that ends the here-document that it is in."""
    is_escape: bool = False
    """It is `{{name}}`. Other fixed text is rewritten only so that a variable can expand."""


class _Context(NamedTuple):
    tokens: re.Pattern[str]
    """What matters inside it."""
    closer: str | None
    quote: Quote
    # One word whether or not it stands in double quotes.
    with_variable: str = f'${{{VARIABLE}+"${VARIABLE}"}}'


_ESCAPE = r"\\."
_EXPANSION = r"\$\(\(|\$\(|`"
_HERE_DOCUMENT = r"""<<<|<<-?[ \t]*(?P<end>'[^'\n]+'|"[^"\n]+"|\\?[\w.-]+)"""
_COMMENT = r"(?<![^\s;&|(])\#[^\n]*"
_CASE = r"(?<![^\s;&|(`])(?:case(?=\s+\S[^\n;]{0,200}?\sin\s)|esac\b)"
_UNQUOTED = re.compile(
    rf"""{_ESCAPE}|{_EXPANSION}|{_HERE_DOCUMENT}|{_COMMENT}|{_CASE}|\(\(|\$'|['"(){{\n]""", re.S
)
_NEW_END = "SLOTWISE_END"


def _escaped(specials: str, value: str) -> str:
    for char in "\\" + specials:
        value = value.replace(char, "\\" + char)
    return value


def _number(value: str) -> str:
    # No quoting stops a shell from evaluating what stands in arithmetic.
    if not re.fullmatch(r"[-+]?[0-9]+", value):
        raise ValueError(f'"{shown(value)}" stands in shell arithmetic; make it a whole number')
    return value


_BARE = f"${{{VARIABLE}}}"
_CONTEXTS = {
    "": _Context(_UNQUOTED, None, shlex.quote),
    "(": _Context(_UNQUOTED, ")", shlex.quote),
    "$(": _Context(_UNQUOTED, ")", shlex.quote),
    "`": _Context(_UNQUOTED, "`", shlex.quote),
    "case": _Context(_UNQUOTED, "esac", shlex.quote),
    "((": _Context(re.compile(r"\$\((?!\()|[(){]"), ")", _number, _BARE),
    "'": _Context(re.compile(r"['{]"), "'", lambda value: value.replace("'", r"'\''"), f"'\"{_BARE}\"'"),
    "$'": _Context(re.compile(rf"{_ESCAPE}|['{{]", re.S), "'", partial(_escaped, "'"), f"'\"{_BARE}\"$'"),
    '"': _Context(re.compile(rf'{_ESCAPE}|{_EXPANSION}|["{{]', re.S), '"', partial(_escaped, '"$`')),
    "<<": _Context(re.compile(rf"{_ESCAPE}|{_EXPANSION}|\{{", re.S), None, partial(_escaped, "$`"), _BARE),
    "<<'": _Context(re.compile(r"\{"), None, str, _BARE),
}
"""By what opens them."""


def plain_slots(text: str, keys: Container[str]) -> list[Slot]:
    return [slot for match in _BRACES.finditer(text) if (slot := _slot(match, keys, "", str))]


def shell_slots(text: str, keys: Container[str]) -> list[Slot]:
    return sorted(_scan(text, keys, "", 0, len(text)), key=lambda slot: slot.start)


def _slot(braces: re.Match[str], keys: Container[str], with_variable: str, quote: Quote) -> Slot | None:
    """Returns None unless the braces hold a key, or a name that could be one."""
    text, name, (start, end) = braces.string, braces[1], braces.span()
    if name not in keys and not _is_name(name):
        return None
    if text.endswith("{", 0, start) and text.startswith("}", end):
        return Slot(start - 1, end + 1, None, braces[0], is_escape=True)
    return Slot(start, end, name, with_variable, quote)


def _scan(text: str, keys: Container[str], outermost: str, position: int, stop: int) -> Iterator[Slot]:
    opened = [outermost]
    backticks = False
    documents: list[re.Match[str]] = []
    while token := (context := _CONTEXTS[opened[-1]]).tokens.search(text, position, stop):
        word, position = token[0], token.end()
        if word == "{":
            if match := _BRACES.match(text, token.start(), stop):
                quote = partial(_in_backticks, context.quote) if backticks else context.quote
                if slot := _slot(match, keys, context.with_variable, quote):
                    yield slot
                    position = match.end()
        elif word == context.closer:
            backticks &= opened.pop() != "`"
        elif word in ("((", "$(("):
            opened += ["((", "(("]
        elif word in _CONTEXTS:
            opened.append("((" if word == "(" and opened[-1] == "((" else word)
            backticks |= word == "`"
        elif token.lastgroup == "end" and not outermost:
            documents.append(token)
        elif word == "\n":
            for opening in documents:
                end = opening["end"].strip("'\"\\")
                last_line = re.compile(rf"^\t*{re.escape(end)}$", re.M).search(text, position, stop)
                body_end, rest = last_line.span() if last_line else (stop, stop)
                is_quoted = end != opening["end"]
                slots = list(_scan(text, keys, "<<'" if is_quoted else "<<", position, body_end))
                for slot in slots:
                    yield slot._replace(quote=partial(_in_document, end, slot.quote), document_end=end)
                if is_quoted and any(slot.key and slot.key in keys for slot in slots):
                    # No variable expands in it, so it becomes an unquoted one with the same text.
                    yield Slot(*opening.span("end"), None, _NEW_END)
                    for special in re.compile(r"[\\$`]").finditer(text, position, body_end):
                        yield Slot(special.start(), special.start(), None, "\\")
                    yield Slot(body_end, rest, None, _NEW_END if last_line else "")
                position = rest
            documents.clear()


def _in_backticks(quote: Quote, value: str) -> str:
    return _escaped("`", quote(value))


def _in_document(end: str, quote: Quote, value: str) -> str:
    if end in (line.lstrip("\t") for line in value.split("\n")):
        raise ValueError(f'"{shown(value)}" would end the here-document; end it with a word other than {end}')
    return quote(value)
