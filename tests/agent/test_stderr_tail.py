"""Which lines of standard error tell of a lack of memory."""

import pytest

from slotwise.agent.stderr_tail import StderrTail
from slotwise.model.messages import Assignment, Files
from slotwise.model.resources import CPU, Resources
from slotwise.model.tasks import Command


def stderr_tail(messages=("default",), workdir="/", stderr=None, files=None):
    command = Command("false", str(workdir), stderr=stderr)
    return StderrTail(Assignment(1, 1, 1, Resources(CPU), command, files=files, memory_messages=messages))


def found(text, **options):
    words = stderr_tail(**options)
    for start in range(0, len(text), 7):
        words.add(text[start : start + 7].encode())
    return words.memory_line()


@pytest.mark.parametrize(
    "line",
    [
        'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space',
        "MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB for an array",
        "what():  std::bad_alloc",
        "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory",
        "Error: cannot allocate vector of size 74.5 Gb",
        "fatal error: runtime: out of memory",
        "memory allocation of 4294967296 bytes failed",
    ],
)
def test_a_runtimes_last_words_are_found_among_others(line):
    assert found(f"loading\r\n{line}\n\tat Main.main\n") == line


@pytest.mark.parametrize(
    "text",
    [
        "    except MemoryError:\nValueError: no such sample",
        "java.lang.OutOfMemoryError: unable to create native thread",
        "java.lang.OutOfMemoryError: Requested array size exceeds VM limit",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "MemoryError: std::bad_alloc: out_of_memory: CUDA error",
        "MemoryError\n" + "went on in smaller parts\n" * 1000,
    ],
    ids=lambda text: text[:40],
)
def test_what_more_memory_would_not_cure_is_not(text):
    assert found(text) == ""


def test_the_list_can_be_extended_or_emptied():
    assert found("\x1bheap full", messages=("default", "heap full$")) == "heap full"
    assert found("MemoryError", messages=("default", "heap full$")) == "MemoryError"
    assert found("MemoryError", messages=()) == ""


def test_what_an_earlier_attempt_left_in_the_file_does_not_count(tmp_path):
    (tmp_path / "log").write_text("MemoryError\n")
    words = stderr_tail(
        workdir=tmp_path, stderr="log", files=Files((), (), True, {}, "", None, "", saved="a mark")
    )
    assert words.memory_line() == ""
    (tmp_path / "log").write_text("MemoryError\nMemoryError: again\n")
    assert words.memory_line() == "MemoryError: again"
