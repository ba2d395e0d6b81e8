"""The commands. Each imports what it needs when it runs, so that the others start fast."""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

from slotwise.cli import (
    cancel_priority,
    config,
    overrides,
    plan,
    report,
    retry,
    run_serve,
    simulate_tune,
    status_why_logs,
    submit_wait,
    trace_audit,
    worker,
)
from slotwise.cli.terminal import say
from slotwise.model.errors import InputError, SlotwiseError, UnreachableError
from slotwise.model.version import VERSION

_OBJECTS_PER_COLLECTION = 100_000
"""At Python's 700, the search for cycles takes a quarter of a start, and more of a large submission."""
_PLAIN = {"help_option_names": ["-h", "--help"], "max_content_width": 110}

app = typer.Typer(
    help="slotwise scales pools of workers to their demand, and runs tasks on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings=_PLAIN,
)
for module in (
    run_serve,
    plan,
    submit_wait,
    retry,
    cancel_priority,
    overrides,
    status_why_logs,
    trace_audit,
    report,
    simulate_tune,
    worker,
):
    app.add_typer(module.commands)
app.add_typer(config.commands, name="config")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"slotwise {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    _use_utf8()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # What is left at the end goes with the process, and need not be searched for cycles first.
    atexit.register(gc.freeze)
    _open_closed_streams()
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        for argument in sys.argv[1:]:
            if argument.encode(errors="replace").decode() != argument:
                raise InputError(
                    f"{os.fsencode(argument)!r} is not UTF-8. Rename it, or use a pattern in a shell line."
                )
        try:
            app(_command_first(sys.argv[1:]), prog_name="slotwise")
        finally:
            sys.stdout.flush()
    except SlotwiseError as error:
        say(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        # Without this, Python fails again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            say(f"cannot use {error.filename or 'a file or standard output'}: {error.strerror or error}")
            sys.exit(UnreachableError.exit_status)


def _use_utf8() -> None:
    """Restarts Python in UTF-8 mode if need be. A flag, unlike PYTHONUTF8, does not reach tasks."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # PYTHONIOENCODING outranks that flag.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _open_closed_streams() -> None:
    """Opens /dev/null on closed standard streams, lest the next file opened get their output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def _command_first(arguments: list[str]) -> list[str]:
    """`-c` and `--state` belong to the commands, and may be typed before them."""
    start = 0
    while start < len(arguments) and arguments[start].partition("=")[0] in ("-c", "--config", "--state"):
        start += 1 if "=" in arguments[start] else 2
    end = start + (2 if arguments[start : start + 1] == ["config"] else 1)
    return [*arguments[start:end], *arguments[:start], *arguments[end:]]
