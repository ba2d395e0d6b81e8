"""What a runtime that caps its own memory writes as it dies. Its exit status says nothing."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from slotwise.agent.shell import FAILED_LINE
from slotwise.model.messages import Assignment
from slotwise.model.tasks import KNOWN_MESSAGES
from slotwise.model.units import KB

_TAIL = 16 * KB  # A Java stack trace may follow the line.
_LONGEST_LINE = 300  # Characters, of the evidence.
_KNOWN = (
    # More memory gives Java no more threads and no longer array, and a GPU has memory of its own.
    r"java\.lang\.OutOfMemoryError(?!: (unable to create|Requested array size))",
    r"insufficient memory for the Java Runtime Environment",
    r"^([\w.]+\.)?(_Array|Arrow)?MemoryError\b(?!.*(CUDA|GPU))",  # Python, NumPy and Arrow
    r"DefaultCPUAllocator: (can't allocate|not enough) memory",  # PyTorch
    r"std::bad_alloc(?!.*(CUDA|cuda))",
    r"JavaScript heap out of memory",
    r"cannot allocate vector of size|vector memory (exhausted|limit of)",  # R
    r"^fatal error: (runtime: )?out of memory",  # Go
    r"^memory allocation of \d+ bytes failed",  # Rust
    r"System\.OutOfMemoryException",
    r"OutOfMemoryError\(\)",  # Julia
    r"^Out of memory(!| in perl)",
    r"^srun: error: .*Out Of Memory",
)


class StderrTail:
    """The tail of one attempt's standard error. Make it before the attempt starts."""

    def __init__(self, assignment: Assignment) -> None:
        command, self._patterns, self._tail = assignment.command, assignment.memory_messages, b""
        self._file = Path(command.workdir, command.stderr) if command.stderr else None
        self._earlier = 0
        """Bytes of the file that other attempts wrote."""
        if self._file and assignment.continues:
            with suppress(OSError, ValueError):
                self._earlier = self._file.stat().st_size

    def add(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL:]

    def memory_line(self) -> str:
        """Returns the last line that tells of a lack of memory, or nothing."""
        patterns = _compiled(self._patterns)
        lines = FAILED_LINE.sub("", self._read().decode(errors="replace")).splitlines() if patterns else []
        line = next((line for line in reversed(lines) if any(each.search(line) for each in patterns)), "")
        return "".join(filter(str.isprintable, line)).strip()[:_LONGEST_LINE]

    def _read(self) -> bytes:
        with suppress(OSError):
            if self._file and self._file.is_file():
                with self._file.open("rb") as file:
                    file.seek(max(self._earlier, file.seek(0, os.SEEK_END) - _TAIL))
                    return file.read(_TAIL)
        return self._tail


def _compiled(messages: Sequence[str]) -> list[re.Pattern[str]]:
    return [re.compile(each) for text in messages for each in (_KNOWN if text == KNOWN_MESSAGES else [text])]
