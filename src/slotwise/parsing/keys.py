"""Saying which key is wrong, and what was probably meant."""

import difflib
from collections.abc import Collection, Iterable

KeyPath = tuple[str | int, ...]

_SHOWN_LENGTH = 60  # A message stays on a line or two.
_LISTED_NAMES = 25  # Enough for all the keys of a task.


class BadKey(ValueError):
    """The value at `path` is wrong. The path starts at the table or list being checked."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: KeyPath = path

    def under(self, *path: str | int) -> "BadKey":
        return BadKey(str(self), *path, *self.path)

    def at(self, place: str) -> str:
        """Returns the whole message: `tasks.toml, line 3: memory[1]: cause; fix`."""
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{shown(part)}" for part in self.path)
        return f"{place}: {key.removeprefix('.')}: {self}" if key else f"{place}: {self}"


def check_keys(keys: Iterable[object], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise BadKey(f"unknown key; {suggestion(str(key), known)}", str(key))


def suggestion(name: str, known: Collection[str]) -> str:
    """Returns `did you mean "memory"?`, or else the choices."""
    if not known:
        return "there are none, so add it or remove this"
    lowered = {choice.lower(): choice for choice in known}
    name = name[:_SHOWN_LENGTH].lower()
    near = difflib.get_close_matches(name, lowered, n=1, cutoff=0.65)
    if near := near or [choice for choice in lowered if len(name) > 2 and choice.startswith(name)]:
        return f'did you mean "{shown(lowered[near[0]])}"?'
    names = ", ".join(shown(choice) for choice in list(known)[:_LISTED_NAMES])
    return f"use one of: {names}{', …' if len(known) > _LISTED_NAMES else ''}"


def shown(text: str) -> str:
    """Returns a user's text cut short, and with nothing that a terminal would act on."""
    start = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_SHOWN_LENGTH])
    return start + ("…" if len(text) > _SHOWN_LENGTH else "")
