"""A PySpark application whose tasks sleep: `spark-submit spark_application.py FOLDER STEPS`.

STEPS is a JSON list of calls of the functions below, such as [["shuffle", 16, 6], ["idle", 150]].
FOLDER gets `jobs`, the seconds that each job took, and `maps`, a line for each map task that ran.
"""

import json
import sys
import time
from operator import add
from pathlib import Path

from pyspark import RDD, SparkContext

folder, steps = Path(sys.argv[1]), json.loads(sys.argv[2])
spark = SparkContext()
results: list[RDD] = []

KEYS = 8


def run(rdd: RDD, expected: int) -> None:
    began = time.monotonic()
    assert rdd.count() == expected
    with (folder / "jobs").open("a") as jobs:
        print(time.monotonic() - began, file=jobs)


def sleeping(rdd: RDD, seconds: float) -> RDD:
    return rdd.mapPartitions(lambda rows: time.sleep(seconds) or rows, preservesPartitioning=True)


def shuffled(maps: int, seconds: float) -> RDD:
    log, name = folder / "maps", len(results)

    def work(number: int) -> list[tuple[int, int]]:
        time.sleep(seconds)
        with log.open("a") as lines:
            print(name, number, file=lines)
        return [(key, 1) for key in range(KEYS)]

    results.append(spark.parallelize(range(maps), maps).flatMap(work).reduceByKey(add, KEYS))
    return results[-1]


def idle(seconds: float) -> None:
    time.sleep(seconds)


def flat(tasks: int, seconds: float) -> None:
    run(sleeping(spark.parallelize(range(tasks), tasks), seconds), tasks)


def shuffle(maps: int, seconds: float) -> None:
    run(sleeping(shuffled(maps, seconds), 2), KEYS)


def query(maps: int, seconds: float) -> None:
    """A shuffle whose tasks start no Python, so that two cores can carry many executors."""
    java = spark._jvm.java.util  # type: ignore[union-attr]
    rows = spark._jsc.parallelize(java.Collections.nCopies(maps, "row"), maps)
    run(
        rows.pipe(["sh", "-c", f"sleep {seconds}; cat"]).repartition(KEYS).pipe(["sh", "-c", "sleep 2; cat"]),
        maps,
    )


def reread() -> None:
    run(results[0], KEYS)


def narrow(maps: int, seconds: float, pause: float) -> None:
    """One job: a wide stage, one long task, and a stage that reads both."""
    wide = shuffled(maps, seconds)
    run(wide.join(sleeping(wide.coalesce(1), pause), KEYS), KEYS)


for step, *arguments in steps:
    globals()[step](*arguments)
spark.stop()
