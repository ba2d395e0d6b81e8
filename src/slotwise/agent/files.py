"""One attempt's files. Each call blocks on the file system.

What stands at an output's path is renamed aside before the attempt. After a success it is deleted only if
slotwise made it and it has not changed since. After a failure it goes back only if it is still up to date.
"""

import glob
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from slotwise.agent.shortage import is_shortage
from slotwise.model.files import Aside, OutputRecord, Stamp, aside_path
from slotwise.model.messages import Assignment, Files, Result
from slotwise.model.paths import Places, is_special, is_within, literal
from slotwise.model.stamps import digest, fingerprint, reached_by, stamp, walk
from slotwise.model.tasks import Cause
from slotwise.model.units import KB

_FAILED = "-failed"  # It ends the tag of what a failed attempt left.
_TIMER_TICK = 0.02  # Seconds by which a new file's time may be behind the clock.
_ERRORS_SHOWN = 16 * KB  # Enough for a Java stack trace.


class FileError(Exception):
    """An input or an output is missing, or an output must not or cannot be moved."""


class AttemptFiles:
    """Moves one attempt's outputs. Call `prepare`, and then `finish` unless that gave a result."""

    def __init__(self, assignment: Assignment, files: Files, is_leased: Callable[[], bool]) -> None:
        self.assignment, self._command, self._files = assignment, assignment.command, files
        self.mark = ""
        """The digest of a restartable task's inputs, if it begins afresh. What it saves belongs to them."""
        self.errors = b""
        """The end of a failed attempt's `stderr` file."""
        # Once the lease is over, a later attempt may be writing the outputs from another worker.
        self._is_leased = is_leased
        self._records = dict(files.outputs)
        self._stamps: dict[str, Stamp] = {}
        self._began = 0.0

    def prepare(self) -> Result | None:
        """Returns a result if the command must not start. All is then as it was."""
        try:
            with _explained("look at its files"):
                self._records = {path: each for path, each in self._records.items() if not is_special(path)}
                self._stamps = {each: stamp(each) for each in (*self._files.inputs, *self._files.scripts)}
                self._check()
                if not self._continues():
                    self._move_outputs_aside()
            self._began = time.time() - _TIMER_TICK
            return None
        except FileError as error:
            cause = Cause.LOST if is_shortage(error) else Cause.EXIT
            return Result(
                self.assignment.key, None, 0, cause=cause, evidence=_text(error), outputs=self._records
            )

    def finish(self, result: Result) -> Result:
        """Settles the outputs, and returns the result with what became of them."""
        if result.exit_status == 0 and result.cause is None:
            try:
                with _explained("look at its files"):
                    return self._succeed(result)
            except FileError as error:
                result = replace(result, cause=Cause.EXIT, evidence=_text(error))
        # The attempt's own failure is the one to tell. With no word of them, its outputs stay unsettled.
        with suppress(OSError):
            if self._is_leased():
                return self._fail(result)
        return result

    def _check(self) -> None:
        command, files, places = self._command, self._files, Places()
        for pattern in files.inputs if files.needs_inputs else ():
            if not self._stamps[pattern].digest:
                raise FileError(f"its input {command.short(pattern)} is missing; nothing was touched")
        for path in self._records:
            if hazard := places.hazard(path, [command.workdir], files.state):
                raise FileError(f"its output {path} {hazard}, once links are followed; nothing was touched")
            if _is_folder(path) and not any(
                each.endswith("/") and is_within(path, each) for each in self._folders
            ):
                raise FileError(f"its output {path} is a folder, and was left; declare one with a closing /")

    @property
    def _folders(self) -> list[str]:
        return [os.path.normpath(each) + "/" for each in self._command.outputs if each.endswith("/")]

    def _continues(self) -> bool:
        """Says whether the outputs hold a restartable task's own progress, which it goes on from."""
        if self._files.saved is None:
            return False
        mark = digest(
            [*map(os.path.basename, self._records), *(each.digest for each in self._stamps.values())]
        )
        if mark == self._files.saved and not any(record.is_settled for record in self._records.values()):
            return True
        self.mark, self.assignment = mark, replace(self.assignment, files=replace(self._files, saved=""))
        return False

    def _move_outputs_aside(self) -> None:
        standing = [path for path in self._records if os.path.lexists(path)]
        read = [entry.path for each in self._files.inputs for entry in reached_by(each)] if standing else []
        read = list(filter(os.path.exists, read))
        moved: list[str] = []
        try:
            for path in standing if self._is_leased() else ():
                with _explained(f"move its output {path} aside"):
                    _rename(path, aside_path(path, self._files.tag))
                moved.append(path)
            # Whatever links and folders lie between the two, an input that went with an output is now gone.
            if gone := [path for path in read if not os.path.exists(path)]:
                raise FileError(f"its input {gone[0]} is in one of its outputs; nothing was touched")
            # A missing working folder is an error of its own, and must not be made by the way.
            for path in self._command.outputs if os.path.isdir(self._command.workdir) else ():
                with _explained(f"make the folder of its output {path}"):
                    os.makedirs(os.path.dirname(path.rstrip("/")), exist_ok=True)
        except FileError:
            for path in moved:
                os.rename(aside_path(path, self._files.tag), path)
            raise

    def _succeed(self, result: Result) -> Result:
        command = self._command
        for output in command.outputs:
            # With its closing slash, a path exists only as a folder.
            if not os.path.exists(output):
                raise FileError(f"it left no output {output}")
            if _is_folder(output) and not output.endswith("/"):
                raise FileError(f"its output {output} is a folder; declare one with a closing /")
        built = [script for script in self._files.scripts if not self._stamps[script].digest]
        stamps = self._stamps | {each: stamp(each) for each in (*built, *map(glob.escape, command.results))}
        records = {
            path: OutputRecord(self._if_own(path), "", True, self._tidy(path, {record.made, record.failed}))
            for path, record in self._records.items()
        }
        return self._with(
            records, replace(result, stamps={command.short(key): stamps[key] for key in stamps})
        )

    def _fail(self, result: Result) -> Result:
        self._read_errors()
        keeps_progress = self.assignment.is_restartable and any(map(os.path.lexists, self._command.outputs))
        current = () if keeps_progress else self._still_current()
        records = {}
        for path, record in self._records.items():
            earlier = self._last_result(path, record) if path in current else None
            failed = "" if keeps_progress else self._clear(path, makes_way=bool(earlier))
            if earlier:
                _rename(earlier, path)
            records[path] = OutputRecord(
                record.made, failed, bool(earlier), self._tidy(path, {record.failed})
            )
        return self._with(records, result)

    def _still_current(self) -> tuple[str, ...]:
        """Returns the outputs whose earlier versions this same task made from these same inputs."""
        if (earlier := self._files.earlier) is None:
            return ()
        for pattern in self._stamps:
            if stamp(pattern).differs(earlier.stamps.get(self._command.short(pattern)), earlier.began):
                return ()
        return earlier.outputs

    def _last_result(self, path: str, record: OutputRecord) -> str | None:
        """Returns where the last success's version now is. An attempt that was lost may have moved it."""
        if record.is_settled:
            return next(filter(os.path.lexists, [aside_path(path, self._files.tag)]), None)
        places = (aside_path(path, tag) for tag in (self._files.tag, *record.aside))
        return next((each for each in places if record.made and fingerprint(each) == record.made), None)

    def _clear(self, path: str, *, makes_way: bool) -> str:
        """Clears away what the failed attempt left. Returns the digest of its own text, if kept."""
        command, kept = self._command, self._if_own(path)
        texts = [each for each in command.streams if is_within(each, path) and os.path.isfile(each)]
        if not os.path.lexists(path) or (kept and not any(map(os.path.getsize, texts))):
            _delete(path)
            return ""
        is_log = command.stderr and path == command.streams[-1] and path not in command.outputs
        if makes_way or not is_log:
            _rename(path, aside_path(path, self._files.tag + _FAILED))
        return kept

    def _if_own(self, path: str) -> str:
        """Returns its digest, unless a file in it is older than the attempt, and may be the only copy."""
        times = (entry.status.st_mtime for entry in walk([path], follow=False))
        # Some file systems keep whole seconds only.
        return (
            fingerprint(path)
            if all(when >= self._began or when == int(self._began) for when in times)
            else ""
        )

    def _tidy(self, path: str, ours: set[str]) -> tuple[str, ...]:
        """Deletes what stands aside with one of these digests. Returns the tags of the rest."""
        tag, left = self._files.tag, []
        for each in dict.fromkeys((*self._records[path].aside, tag, tag + _FAILED)):
            place = aside_path(path, each)
            if each != tag + _FAILED and fingerprint(place) in ours - {""} and self._is_leased():
                with suppress(OSError):
                    _delete(place)
            if os.path.lexists(place):
                left.append(each)
        return tuple(left)

    def _with(self, records: dict[str, OutputRecord], result: Result) -> Result:
        def short(path: str) -> str:
            return literal(self._command.short(glob.escape(path)))

        aside = (
            Aside(short(path), short(aside_path(path, tag)), tag.endswith(_FAILED))
            for path, record in records.items()
            for tag in record.aside
        )
        return replace(result, outputs=records, aside=tuple(aside))

    def _read_errors(self) -> None:
        if (
            self._command.stderr
            and os.path.isfile(path := self._command.streams[-1])
            and not is_special(path)
        ):
            with open(path, "rb") as file:
                file.seek(max(0, os.path.getsize(path) - _ERRORS_SHOWN))
                self.errors = file.read(_ERRORS_SHOWN)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {action}: {error.strerror}") from error


def _rename(path: str, target: str) -> None:
    if os.path.lexists(target):
        raise FileExistsError(0, f"{target} is in the way")
    os.rename(path, target)


def _delete(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        (shutil.rmtree if _is_folder(path) else os.unlink)(path)


def _is_folder(output: str) -> bool:
    path = output.rstrip("/")
    return os.path.isdir(path) and not os.path.islink(path)


def _text(error: Exception) -> str:
    """Returns the error's message as valid UTF-8, which a file's name need not be."""
    return str(error).encode(errors="replace").decode()
