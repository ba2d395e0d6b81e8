"""Writes a command's result to the file that the user named."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from slotwise.cli.terminal import say
from slotwise.model.errors import InputError


@dataclass(frozen=True)
class Destination:
    """A file that a command writes its result to. `-` is standard output."""

    path: Path
    what: str
    opening: bytes
    """How such a file begins, in lower case."""
    suffixes: tuple[str, ...] = ()
    """Files with these are replaced whatever they hold."""

    def check(self) -> None:
        """`slotwise report tasks.toml` is an easy slip after `slotwise run tasks.toml`."""
        with self._explained():
            if self.path.is_file() and self.path.suffix.lower() not in self.suffixes:
                with self.path.open("rb") as existing:
                    if existing.read(len(self.opening)).lower() not in (b"", self.opening):
                        raise InputError(
                            f"{self.path} exists and is not {self.what}, so it is left as it is. "
                            "Name another file."
                        )

    def write(self, chunks: Iterable[bytes]) -> None:
        if self.path == Path("-"):
            sys.stdout.buffer.writelines(chunks)
            return
        self.check()
        with self._explained(), self.path.open("wb") as file:
            file.writelines(chunks)
        say(f"Wrote {self.path}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}. Name another file.") from error


def page_file(path: Path) -> Destination:
    return Destination(path, "a page", b"<!doctype", (".html", ".htm"))
