"""A small, made-up log in each format."""

import json

SWF = """\
; Computer: made up
;   UnixStartTime: 1700000000  # a remark
7 100 30 60 4 59.5 1024 4 120 2048 1 3 1  9 1 1 -1 -1
8 110  0  0 1 -1   -1   1 -1  -1   1 3 1 -1 1 1 -1 -1
9 120  5 10 -1 -1  -1   2 -1  -1   1 3 1 -1 1 1  7  0
"""

NEXTFLOW = """\
task_id,name,status,cpus,memory,time,submit,start,realtime,peak_rss
2,align (b),COMPLETED,2,4294967296,3600000,1700000005000,1700000006000,90000,1610612736
1,index,COMPLETED,1,-,-,1700000000000,1700000020000,250,0
3,align (c),FAILED,2,4294967296,3600000,1700000007000,1700000008000,5000,-
"""

SACCT = """\
JobID|JobName|User|State|Submit|Start|Elapsed|Timelimit|NNodes|NTasks|AllocCPUS|ReqMem|MaxRSS
11|fold|u1|CANCELLED by 5|2024-03-01T10:00:00|2024-03-01T10:05:00|1-00:00:10|2-00:00:00|2||8|3Gn|
11.batch|batch||CANCELLED|2024-03-01T10:05:00|2024-03-01T10:05:00|1-00:00:10||1|1|4|3Gn|2048K
11.0|fold||CANCELLED|2024-03-01T10:05:00|2024-03-01T10:05:00|1-00:00:09||2|8|8|3Gn|0.50G
12_1|plot|u2|COMPLETED|2024-03-01T10:01:00|2024-03-01T10:02:00|01:30|UNLIMITED|1||2|500Mc|
13|plot|u2|PENDING|2024-03-01T10:03:00|Unknown|00:00:00|10:00|1||1|1G|
"""


def workflow(tasks, runs, files=()):
    specification = {"tasks": tasks, "files": list(files)}
    execution = {"executedAt": "20240301T100000+0000", "tasks": runs}
    return json.dumps({"workflow": {"specification": specification, "execution": execution}}, indent=1)


WFFORMAT = workflow(
    [
        {"id": "b", "name": "join_x_ID0000002", "parents": ["a"], "inputFiles": ["f", "g"]},
        {"id": "a", "name": "FLOW.SPLIT", "children": ["b"]},
    ],
    [
        {"id": "a", "runtimeInSeconds": 0, "memoryInBytes": 0, "command": {"program": "touch"}},
        {"id": "b", "runtimeInSeconds": 7.5, "memoryInBytes": 4096, "command": {"program": "join"}},
    ],
    [{"id": "f", "sizeInBytes": 10}, {"id": "g", "sizeInBytes": 5}],
)


def event(name, **fields):
    return json.dumps({"Event": f"SparkListener{name}"} | {k.replace("_", " "): v for k, v in fields.items()})


def at(second):
    return (1_700_000_000 + second) * 1000


def executor(name, second, **info):
    return event(
        "ExecutorAdded", Timestamp=at(second), Executor_ID=name, Executor_Info={"Total Cores": 2} | info
    )


def job_start(number, second, *stages, query=None):
    """Each stage is its id, its RDD, its count of tasks, and its parents' ids."""
    infos = [
        {"Stage ID": id, "Number of Tasks": tasks, "RDD Info": [{"RDD ID": rdd}], "Parent IDs": parents}
        for id, rdd, tasks, parents in stages
    ]
    properties = {"spark.sql.execution.id": query} if query else {}
    return event(
        "JobStart", Job_ID=number, Submission_Time=at(second), Stage_Infos=infos, Properties=properties
    )


def task(stage, launch, finish, kind="Result", **info):
    times = {"Launch Time": at(launch), "Finish Time": at(finish)}
    return event(
        "TaskEnd", Stage_ID=stage, Task_Type=f"{kind}Task", Task_Info={"Executor ID": "1"} | times | info
    )


def job_end(number, second):
    return event("JobEnd", Job_ID=number, Completion_Time=at(second))


def spark_log(*events, **properties):
    conf = {"master": "spark://head:7077", "executor.cores": "2", "executor.memory": "4g"} | properties
    environment = {f"spark.{key}": value for key, value in conf.items() if value is not None}
    return "\n".join(
        [
            event("LogStart"),
            event("EnvironmentUpdate", Spark_Properties=environment),
            event("ApplicationStart", App_Name="etl", App_ID="app-1", Timestamp=at(0)),
            *events,
            event("ApplicationEnd", Timestamp=at(100)),
            "",
        ]
    )


# The second job reads the first one's shuffle output again.
SPARK = spark_log(
    executor("1", 10, **{"Request Time": at(6)}),
    job_start(0, 20, (0, 1, 2, []), (1, 2, 1, [0])),
    task(0, 20, 22, "ShuffleMap", Failed=True),
    task(0, 20, 25, "ShuffleMap"),
    task(0, 22, 30, "ShuffleMap"),
    event("SomethingNew", Timestamp="soon"),
    task(1, 30, 32),
    job_end(0, 32),
    job_start(1, 60, (2, 1, 2, []), (3, 3, 1, [2])),
    task(3, 60, 63),
    job_end(1, 63),
    **{"dynamicAllocation.enabled": "true"},
)

ALL = {"swf": SWF, "nextflow": NEXTFLOW, "sacct": SACCT, "wfformat": WFFORMAT, "spark": SPARK}
