"""The shell that runs a task's `setup` and `command`, and the script that it is given."""

import re
import shlex
import shutil

from slotwise.model.tasks import Command

FAILED_LINE = re.compile(r"slotwise: (line \d+ of )?`(setup|command)` exited with status .*")
"""What `_NAME_THE_FAILED_LINE` writes. It quotes the script, so it is none of the program's words."""

_EXIT_IF_FAILED = "case $? in 0) ;; *) exit $? ;; esac"
# The values of `each` that `Command.script` sets first. They are not the user's lines, and may span several.
_VALUES = re.compile(r"""(export( SLOTWISE_VALUE_\d+=('[^']*'|"'"|[^\s;'"])+)+; )?""")

# A subshell's failure is named by its parent, one in a function or a sourced file by the line that called it,
# and a continued line by its first. None is named if only `eval` fails, as after a last line `false && b`.
# The trap's redirections keep it out of what `set -x` prints.
_NAME_THE_FAILED_LINE = r"""
_slotwise_failed() {
    local status=$? line=0 each place= text=;
    [[ $- == *e* && $BASH_SUBSHELL == 0 ]] || return 0;
    trap - ERR;
    for each in "${BASH_LINENO[@]}"; do ((each == 0)) || line=$each; done;
    if [[ $1 != 'eval "$_slotwise_text"' ]] && ((line <= ${#_slotwise_lines[@]})); then
        while ((line > 1)) && [[ ${_slotwise_lines[line - 2]} == *[\\\|] ]]; do line=$((line - 1)); done;
        place="line $line of " text=": ${_slotwise_lines[line - 1]:0:200}";
    fi;
    printf 'slotwise: %s`%s` exited with status %d%s\n' "$place" "$_slotwise_key" "$status" "$text" >&3;
    return "$status";
};
set -E;
trap '{ _slotwise_failed "$BASH_COMMAND"; } 3>&2 2>/dev/null || exit $?' ERR;
"""


class Shell:
    def __init__(self) -> None:
        self._bash = shutil.which("bash")

    def words(self, command: Command) -> tuple[str, ...]:
        """Returns the program and options before `-c`."""
        return command.shell or ((self._bash, "-e", "-o", "pipefail") if self._bash else ("/bin/sh", "-e"))

    def script(self, command: Command) -> str:
        run = command.run if isinstance(command.run, str) else f"exec {shlex.join(command.run)}"
        if self._bash and not command.shell and (command.setup or "\n" in run.strip()):
            parts = [_numbered("setup", command.setup), _EXIT_IF_FAILED] if command.setup else []
            # All on one line, from which bash counts the lines of an `eval`.
            return " ".join([*_NAME_THE_FAILED_LINE.split(), "; ".join([*parts, _numbered("command", run)])])
        if not command.setup:
            return run
        check = [_EXIT_IF_FAILED] if command.has_posix_shell else []
        return "\n".join([command.setup, *check, run])


def _numbered(key: str, text: str) -> str:
    """Returns one line of bash that runs the text, with its lines counted from 1."""
    values = _VALUES.match(text)
    assert values
    lines = " ".join(map(shlex.quote, text[values.end() :].split("\n")))
    # A line break in a value stands between single quotes.
    exports = values[0].replace("\n", r"'$'\n''")
    return (
        f"{exports}_slotwise_key={key} _slotwise_lines=({lines}); "
        r"""printf -v _slotwise_text '%s\n' "${_slotwise_lines[@]}"; """
        'eval "$_slotwise_text"'
    )
