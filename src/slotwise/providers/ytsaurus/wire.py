"""YTsaurus's dialect of JSON, and its errors."""

import json
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any


class Code(IntEnum):
    NOT_SCHEDULED = 200
    TOO_MANY_OPERATIONS = 202
    NO_SUCH_ALLOCATION = 203
    NO_SUCH_PATH = 500
    MEMORY_LIMIT = 1200
    NO_SUCH_OPERATION = 1915
    NO_SUCH_JOB = 1916
    NO_SUCH_ATTRIBUTE = 1920
    PROXY_BANNED = 2100


OVERLOADED = {108, 118, 904, 1900}
"""A full RPC queue, an overloaded server, the user's rate limit, too many requests at once."""
TRANSIENT = {2, 3, 100, 105, 116, 218, 224, 1911, 1917}
"""Cancelled, timed out, a transport error, unavailable, a passing failure, the scheduler has lost its master,
the operation has no controller, the archive failed, the state of the operation's controller is uncertain."""
UNAUTHENTICATED = {110, 111, 900}
FORBIDDEN = {901, 903}
"""Permission is denied, or the user is banned."""


def encode(value: Any) -> str:
    """Returns ASCII JSON, fit for a header. Strings travel as their UTF-8 bytes, a code point a byte."""
    return json.dumps(_mapped(value, _as_bytes, lambda key: _as_bytes("$" + key if key[:1] == "$" else key)))


def decode(body: bytes | str) -> Any:
    """Reverses `encode`, and drops the nodes' attributes. An empty body is None."""
    if not body.strip():
        return None
    plain = json.loads(body, object_hook=lambda node: node.get("$value", node))
    return _mapped(plain, _as_text, lambda key: _as_text(key[1:] if key[:2] == "$$" else key))


def _mapped(value: Any, string: Callable[[str], str], key: Callable[[str], str]) -> Any:
    match value:
        case str():
            return string(value)
        case dict():
            return {key(name): _mapped(item, string, key) for name, item in value.items()}
        case list() | tuple():
            return [_mapped(item, string, key) for item in value]
    return value


def _as_bytes(text: str) -> str:
    return text.encode(errors="surrogateescape").decode("latin-1")


def _as_text(text: str) -> str:
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


def codes_of(error: object) -> set[int]:
    """Returns the codes of an error and its inner errors. The outer code is often just 1."""
    return {code for node in _tree(error) if isinstance(code := node.get("code"), int)}


def words_of(error: object) -> str:
    """Returns an error's messages, but not its attributes, which can echo the request's secrets."""
    messages = dict.fromkeys(str(node["message"]) for node in _tree(error) if node.get("message"))
    return " ".join(": ".join(messages).split())[:500]


def _tree(error: object) -> Iterator[dict[str, Any]]:
    if isinstance(error, dict):
        yield error
        for inner in error.get("inner_errors") or ():
            yield from _tree(inner)
