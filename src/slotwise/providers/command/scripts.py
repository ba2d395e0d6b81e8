"""Runs the user's scripts in the background, and writes the script that runs a worker."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Collection, Mapping
from tempfile import TemporaryFile
from typing import IO

from slotwise.model.jobs import Launch, masked
from slotwise.model.units import format_duration
from slotwise.providers.command.settings import CommandSettings
from slotwise.providers.protocol import RefusedError
from slotwise.providers.single_jobs import JOB_ID, described, last_lines

# The deadline is kept beside the script, so that it also holds once the controller has been killed.
_WITH_DEADLINE = """
(trap 'kill -KILL $!; exit' TERM; sleep "$1" & wait; kill -KILL 0) >/dev/null 2>&1 &
shift; "$@"; status=$?
kill $!; exit $status
"""
_BASE64 = r"[A-Za-z0-9+/]{60,}"
"""Clouds take the worker's script in this form, and may quote it in an error."""


class Call:
    """One run of a script. It has files and no pipes, so it neither waits for us nor dies with us."""

    def __init__(
        self, settings: CommandSettings, script: str, variables: Mapping[str, str], given: str = ""
    ) -> None:
        self.script, self._timeout = script, settings.timeout
        # The controller's own variables can hold its tokens, and settings with passwords.
        inherited = {
            name: text for name, text in os.environ.items() if not name.upper().startswith("SLOTWISE_")
        }
        try:
            self._output = TemporaryFile()  # noqa: SIM115 (it lasts as long as the call)
            self._errors = TemporaryFile() if script == "list" else self._output  # noqa: SIM115
            with TemporaryFile() as standard_input:
                standard_input.write(os.fsencode(given))
                standard_input.seek(0)
                self.process = subprocess.Popen(
                    ["/bin/sh", "-c", _WITH_DEADLINE, "sh", f"{self._timeout:f}", *settings.words(script)],
                    cwd=settings.folder,
                    env={**inherited, **variables},
                    stdin=standard_input,
                    stdout=self._output,
                    stderr=self._errors,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            raise RefusedError(f"Cannot run `{script}`: {error}") from error

    def output(self) -> str:
        return _text_of(self._output)

    def failure(self, secrets: Collection[str]) -> str:
        """Waits for the script. Returns how it failed, with its last lines, or nothing if it did not."""
        if not (status := self.process.wait()):
            return ""
        late = f"gave no answer in {format_duration(self._timeout)}"
        cause = late if status == -signal.SIGKILL else f"exited with status {status}"
        said = _text_of(self._errors) or self.output()
        return described(f"`{self.script}` {cause}.", last_lines(safe_to_show(said, secrets)))


def worker_script(job: str, launch: Launch) -> str:
    """Returns a POSIX shell script that becomes the worker, so that signals to it reach the worker."""
    variables = {**launch.environment, **launch.secrets, JOB_ID: job}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    # Tracing would log the secrets. The braces keep a script that arrives in part from running.
    return f"#!/bin/sh\nset +vx\n{{\n{exports}exec {shlex.join(launch.command)} </dev/null\n}}\n"


def safe_to_show(text: str, secrets: Collection[str]) -> str:
    return masked(re.sub(_BASE64, "***", text), secrets)


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
