"""What the applications of the Spark benchmark do, and on how large and how slow a pool."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

CORES = 2
DYNAMIC = {
    "spark.executor.cores": CORES,
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.executorIdleTimeout": "10s",
}
SERVICE = DYNAMIC | {
    "spark.shuffle.service.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "false",
}
CAPPED = {"spark.executor.cores": CORES, "spark.cores.max": 3 * CORES}


class Application(NamedTuple):
    name: str
    start: float
    steps: Sequence[Sequence[object]]
    conf: Mapping[str, object] = SERVICE


class Script(NamedTuple):
    applications: Sequence[Application]
    max_workers: int = 4
    delay: float = 0
    """Seconds before a worker's JVM starts."""


def _slow(*applications: Application) -> Script:
    """A JVM takes some seconds more, so these workers come after about 45."""
    return Script(applications, max_workers=8, delay=42)


def _notebook(*pauses: float, start: float = 0) -> Application:
    queries = [("query", 32, 6), ("query", 16, 4), ("query", 48, 5), ("query", 8, 4)]
    steps = [queries[0]]
    for pause, query in zip(pauses, queries[1:], strict=False):
        steps += [("idle", pause), query]
    return Application("notebook", start, steps)


_NOTEBOOK = [("shuffle", 16, 6), ("idle", 150), ("shuffle", 16, 6), ("reread",)]
SCRIPTS = {
    "notebook": Script([Application("notebook", 0, _NOTEBOOK)]),
    "tracking": Script([Application("notebook", 0, _NOTEBOOK, DYNAMIC)]),
    "bursts": Script(
        [
            Application(name, burst + delay, [("flat", tasks, 5)])
            for burst in (0, 80, 160)
            for name, delay, tasks in (("small", 0, 4), ("medium", 5, 8))
        ]
    ),
    "competing": Script(
        [Application("first", 0, [("shuffle", 32, 5)]), Application("second", 10, [("shuffle", 16, 5)])]
    ),
    "narrow": Script([Application("narrow", 0, [("narrow", 16, 6, 45)])]),
    "short-pauses": _slow(_notebook(60, 40, 70)),
    "long-pauses": _slow(_notebook(180, 150)),
    "recurring": _slow(*(Application(f"hourly-{run}", 120 * run, [("query", 24, 5)]) for run in range(5))),
    "mix": _slow(
        _notebook(90, 50),
        Application("report", 100, [("query", 18, 5)], CAPPED),
        Application("etl", 220, [("query", 64, 5)]),
    ),
}
