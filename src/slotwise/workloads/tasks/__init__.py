"""slotwise's own tasks. `Tasks` is the only way in."""

from slotwise.workloads.tasks.changed_files import ChangedFiles, Seen
from slotwise.workloads.tasks.dispatcher import Dial, Finished, Hooks
from slotwise.workloads.tasks.earlier_formats import record_earlier_files
from slotwise.workloads.tasks.file_run import FileRun, check_fit_of_settings
from slotwise.workloads.tasks.lifetimes import declared_size
from slotwise.workloads.tasks.outputs import check_outputs, foreign_outputs
from slotwise.workloads.tasks.resume import STILL_RUNS, Resumption
from slotwise.workloads.tasks.retry import Sizes
from slotwise.workloads.tasks.workload import Tasks

__all__ = [
    "STILL_RUNS",
    "ChangedFiles",
    "Dial",
    "FileRun",
    "Finished",
    "Hooks",
    "Resumption",
    "Seen",
    "Sizes",
    "Tasks",
    "check_fit_of_settings",
    "check_outputs",
    "declared_size",
    "foreign_outputs",
    "record_earlier_files",
]
