"""The parts of Spark's events that a replay needs. All other fields are skipped, and cost no memory."""

from msgspec import Struct, field

from slotwise.replay.logs.documents import Amount


def _title(name: str) -> str:
    """Returns Spark's name for a field: `Stage ID`, `Number of Tasks`, `RDD Info`."""
    return name.replace("_", " ").title().replace(" Id", " ID").replace(" Of ", " of ").replace("Rdd", "RDD")


class TaskInfo(Struct, rename=_title, gc=False):
    executor_id: str = ""
    launch_time: Amount = 0
    finish_time: Amount = 0
    failed: bool = False
    killed: bool = False


class TaskMetrics(Struct, rename=_title, gc=False):
    executor_deserialize_time: Amount = 0


class TaskEnd(Struct, rename=_title, gc=False):
    stage_id: int = 0
    task_type: str = ""
    task_info: TaskInfo = field(default_factory=TaskInfo)
    task_metrics: TaskMetrics | None = None


class ExecutorInfo(Struct, rename=_title):
    total_cores: Amount = 0
    request_time: Amount | None = None


class StorageLevel(Struct, rename=_title):
    use_disk: bool = False
    use_memory: bool = False


class RddInfo(Struct, rename=_title):
    rdd_id: int = 0
    storage_level: StorageLevel = field(default_factory=StorageLevel)


class StageInfo(Struct, rename=_title):
    stage_id: int = 0
    stage_name: str = ""
    number_of_tasks: Amount = 0
    parent_ids: list[int] = []
    rdd_info: list[RddInfo] = []


class Event(Struct, rename=_title):
    """Any event but a task's end."""

    timestamp: Amount = 0
    app_name: str = ""
    app_id: str = ""
    user: str = ""
    spark_properties: dict[str, str] = {}
    executor_info: ExecutorInfo = field(default_factory=ExecutorInfo)
    job_id: int = 0
    submission_time: Amount = 0
    completion_time: Amount = 0
    stage_infos: list[StageInfo] = []
    properties: dict[str, str] | None = None
