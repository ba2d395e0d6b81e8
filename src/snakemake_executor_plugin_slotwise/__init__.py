"""`snakemake --executor slotwise`. Snakemake finds this package by its name."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_slotwise.executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    # Snakemake makes flags of these, and cannot read `Path | None`.
    config: Optional[Path] = field(
        default=None, metadata={"help": "The configuration. [default: slotwise.toml, else this machine]"}
    )
    state: Optional[Path] = field(default=None, metadata={"help": "The state folder. [default: .slotwise]"})
    url: Optional[str] = field(default=None, metadata={"help": "A service; its token is in SLOTWISE_TOKEN."})

    def __post_init__(self) -> None:
        # Before Snakemake enters its `--directory`.
        self.config, self.state = (path and Path(path).absolute() for path in (self.config, self.state))


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # They go with the caller's environment, which no command line and no record shows.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
