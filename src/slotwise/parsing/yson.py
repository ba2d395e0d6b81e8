"""Text YSON, which the `yt` command prints and its configuration files are written in."""

import codecs
import re
from typing import Any

_DEEPEST = 64  # Well within Python's stack.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\w.%+-]+|\S', re.DOTALL)
_LITERALS = {"%true": True, "%false": False, "#": None}


def parse_yson(text: str) -> Any:
    """Returns the value, with no attributes and with numbers as text. Its ValueError quotes no `text`."""
    tokens = []
    for match in _TOKEN.finditer(text):
        if match[0] == '"':
            raise ValueError("a quote is never closed")
        tokens.append(match[0])
    tokens.reverse()
    try:
        value = _value(tokens, 0)
    except IndexError:
        raise ValueError("it ends too early") from None
    if tokens not in ([], [";"]):
        raise ValueError("it goes on after its closing bracket")
    return value


def _value(tokens: list[str], depth: int) -> Any:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    token = tokens.pop()
    if token == "<":
        _items(tokens, ">", depth)
        return _value(tokens, depth + 1)
    if token == "{":
        return dict(_items(tokens, "}", depth))
    if token == "[":
        return [value for _, value in _items(tokens, "]", depth)]
    if token in ("=", ";", "}", "]", ">", ",", ":"):
        raise ValueError(f"a value is missing before {token}")
    return _LITERALS.get(token, _unquoted(token))


def _items(tokens: list[str], closer: str, depth: int) -> list[tuple[str, Any]]:
    items = []
    while tokens[-1] != closer:
        key = ""
        if closer != "]":
            key = _unquoted(tokens.pop())
            if tokens.pop() != "=":
                raise ValueError("a key is not followed by =")
        items.append((key, _value(tokens, depth + 1)))
        if tokens[-1] != closer and tokens.pop() != ";":
            raise ValueError("a value is not followed by ;")
    tokens.pop()
    return items


def _unquoted(token: str) -> str:
    """A string's escapes are those of C, and each stands for one byte of its UTF-8."""
    if not token.startswith('"'):
        return token
    return codecs.escape_decode(token[1:-1].encode(), "replace")[0].decode(errors="replace")
