"""Made-up days of a Spark cluster, of different characters. Each is the same for the same seed."""

import random
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

from slotwise.config.settings import Settings
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB, HOUR, MINUTE
from slotwise.replay.logs import Log
from slotwise.replay.logs.programs import Dynamic, Job, Program, Stage
from slotwise.replay.logs.spark_folder import spark_log
from slotwise.workloads.spark.reading import Allocation

MONDAY = 1_767_571_200
CORES = 4


class Character(NamedTuple):
    notebooks: float
    """Sessions that begin in an hour."""
    ad_hoc: float
    """Batch applications in an hour, at random times."""
    scheduled: int
    """Names that each run on a timetable."""
    capped: float = 0.2
    """The share of batches with `spark.cores.max`."""
    tracking: float = 0
    """The share of applications with no shuffle service."""
    worker_cpus: int = CORES
    boot_time: float = 45


CHARACTERS = {
    "analysts": Character(5, 1, 0),
    "schedules": Character(0, 0.5, 5),
    "ad hoc": Character(0, 10, 0, capped=0.4),
    "mixed": Character(2, 3, 3, tracking=0.3),
    "large workers": Character(3, 4, 2, worker_cpus=16, boot_time=90),
    "quiet": Character(0.7, 1, 1, boot_time=120),
}


def settings_of(character: Character, workers: int, **scaling: object) -> Settings:
    pool = {"cpus": character.worker_cpus, "max_workers": workers, "boot_time": character.boot_time}
    return Settings.model_validate({"pools": {"spark": pool | {"scaling": scaling}}})


def day(character: Character, seed: int, workers: int, hours: float) -> Log:
    return spark_log(programs(character, seed, workers, hours), [], None)


def programs(character: Character, seed: int, workers: int, hours: float) -> Iterator[Program]:
    draw, span = random.Random(seed), hours * HOUR
    slots = workers * character.worker_cpus
    for start in _at_random(draw, character.notebooks, span):
        pause, width = draw.choice((30, 90, 300)), slots * draw.choice((0.05, 0.15, 0.4))
        queries = [
            (
                pause * draw.lognormvariate(0, 1),
                width * draw.lognormvariate(0, 0.7),
                draw.lognormvariate(1, 0.8),
            )
            for _ in range(draw.randint(2, 14))
        ]
        yield _program(draw, character, "pyspark-shell", start, queries, tail=draw.uniform(0, 20 * MINUTE))
    for start in _at_random(draw, character.ad_hoc, span):
        yield _batch(draw, character, "".join(draw.choices("abcdefgh", k=6)), start, slots)
    for number in range(character.scheduled):
        gap = draw.choice((15, 30, 60, 60)) * MINUTE
        first, seed = draw.uniform(0, gap), draw.getrandbits(32)
        for run in range(int((span - first) // gap) + 1):
            start = first + run * gap + draw.uniform(0, 8)
            yield _batch(random.Random(seed), character, f"{'nopqrstuvw'[number]}-{run}", start, slots)


def _at_random(draw: random.Random, an_hour: float, span: float) -> list[float]:
    return [draw.uniform(0, span) for _ in range(round(an_hour * span / HOUR))]


def _batch(draw: random.Random, character: Character, name: str, start: float, slots: int) -> Program:
    width = slots * draw.choice((0.03, 0.1, 0.25, 0.5))
    jobs = [
        (draw.uniform(1, 12), width * draw.lognormvariate(0.5, 0.6), draw.lognormvariate(2, 0.7))
        for _ in range(draw.randint(1, 5))
    ]
    program = _program(draw, character, name, start, jobs, tail=2)
    if draw.random() < character.capped:
        return replace(program, allocation=Allocation.CAPPED, max_millicpus=max(CORES, width) * CPU)
    return replace(program, dynamic=Dynamic(max_executors=draw.choice((inf, max(1, width // CORES)))))


def _program(
    draw: random.Random,
    character: Character,
    name: str,
    start: float,
    shapes: list[tuple[float, float, float]],
    tail: float,
) -> Program:
    """Each shape is the pause before a job, the tasks of its first stage, and the seconds of one."""
    stages: list[Stage] = []
    jobs, now = [], MONDAY + start
    for pause, tasks, seconds in shapes:
        count = draw.randint(1, 3)
        for number in range(count):
            groups = (max(1, round(tasks)), round(seconds, 2)), (1, round(seconds * draw.uniform(1, 3), 2))
            stages.append(Stage(groups, (len(stages) - 1,) if number else (), number < count - 1))
            tasks, seconds = tasks * draw.uniform(0.1, 1), seconds * draw.uniform(0.3, 1.2)
        took = sum(stage.tasks[-1][1] for stage in stages[-count:])
        jobs.append(Job(now + pause, now + pause + took, len(stages) - 1))
        now += pause + took
    has_service = draw.random() >= character.tracking
    return Program(
        *(f"app-{start:.3f}", name, "user", MONDAY + start, now + tail, Allocation.DYNAMIC),
        executor=Resources(CORES * CPU, 8 * GB),
        slots=CORES,
        has_shuffle_service=has_service,
        executor_start=4,
        stages=tuple(stages),
        jobs=tuple(jobs),
    )
