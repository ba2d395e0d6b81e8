"""Settings of the command provider."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr

from slotwise.parsing.fields import FOLDER, Period
from slotwise.providers.settings import ProviderSettings

Command = Path | Annotated[tuple[str, ...], Field(min_length=1)]


class CommandSettings(ProviderSettings):
    kind: Literal["command"]
    start: Command
    """Starts a machine or a batch job named SLOTWISE_JOB_ID, to run the script on its standard input."""
    list: Command
    """Prints a line for each job: its name, and optionally `pending`, `running` or `stopping`."""
    stop: Command
    """Ends the job SLOTWISE_JOB_ID. It may be called twice."""
    signal: Command | None = None
    """Sends SIGUSR1 to the worker of SLOTWISE_JOB_ID, which decommissions a Spark worker."""
    timeout: Period = 120
    """The deadline of each script."""
    _folder: Path = PrivateAttr(default_factory=lambda: FOLDER.get() or Path())

    @property
    def folder(self) -> Path:
        """Returns the configuration's folder, in which the scripts run."""
        return self._folder

    @property
    def takes_signal(self) -> bool:
        return self.signal is not None

    def words(self, script: str) -> tuple[str, ...]:
        """Returns the command line of the script that has this key."""
        command = getattr(self, script)
        return (str(command.absolute()),) if isinstance(command, Path) else tuple(command)
