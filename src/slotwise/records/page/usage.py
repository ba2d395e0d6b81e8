"""What each kind of task was given and used, and what each pool cost."""

from typing import NamedTuple

from slotwise.store.database import Store


class Kind(NamedTuple):
    """A kind's usage, over attempts that have ended. What none of them has is None."""

    name: str
    tasks: int
    attempts: int
    seconds: float
    measured: int
    """Attempts with a peak."""
    mean_memory: float | None
    mean_peak: float | None
    most_peak: int | None
    most_memory: int | None
    declared_memory: int | None
    """The least that a task asked to start with. None if any has its size learned."""
    first_memory: int | None
    """The least that a first attempt was given."""
    succeeded: int
    good_peak: int | None
    good_seconds: float | None
    """`good_peak` and `good_seconds` are the most that a successful attempt took."""
    short_of_memory: int
    short_of_time: int
    """`short_of_memory` and `short_of_time` count the tasks whose first attempt ran out."""
    memory_kills: int
    memory_kill_seconds: float
    time_kills: int
    time_kill_seconds: float
    most_time_share: float | None
    """The largest share of its time limit that a successful attempt used."""
    least_millicpus: int
    most_cpus_used: float | None
    """The mean over an attempt that succeeded."""
    lost: int


_KINDS = """
    WITH declared AS MATERIALIZED (
        SELECT id,
            iif(json_extract(body, '$.learn_memory'), 0, json_extract(body, '$.memory.rungs[0]')) AS size
        FROM requests WHERE id >= (SELECT min(request) FROM tasks WHERE id BETWEEN ?1 AND ?2)
    ), ended AS (
        SELECT name, size, attempts.*, coalesce(run_time, complete - start) AS took
        FROM attempts CROSS JOIN tasks ON tasks.id = task
        LEFT JOIN declared ON declared.id = coalesce(attempts.request, tasks.request)
        WHERE task BETWEEN ?1 AND ?2 AND complete IS NOT NULL
    )
    SELECT name, sum(attempt = 1), count(*), total(took),
        count(peak_memory), avg(memory), avg(peak_memory), max(peak_memory), max(memory),
        nullif(min(size), 0), min(iif(attempt = 1, memory, NULL)),
        sum(cause IS NULL), max(iif(cause IS NULL, peak_memory, NULL)), max(iif(cause IS NULL, took, NULL)),
        sum(attempt = 1 AND cause IS 'memory'), sum(attempt = 1 AND cause IS 'time'),
        sum(cause IS 'memory'), total(iif(cause = 'memory', took, 0)),
        sum(cause IS 'time'), total(iif(cause = 'time', took, 0)),
        max(iif(cause IS NULL, took / time, NULL)),
        min(millicpus), max(iif(cause IS NULL, cpu_time / took, NULL)), sum(cause IS 'lost')
    FROM ended GROUP BY name ORDER BY total(took * millicpus) DESC, name
"""


def read_kinds(store: Store, first_task: int = 0) -> list[Kind]:
    """Returns each kind's usage, with those that took the most CPU time first."""
    (last_task,) = store.row("SELECT max(task) FROM attempts")
    return [Kind(*row) for row in store.rows(_KINDS, first_task, last_task)]


class Bill(NamedTuple):
    """A worker is paid from its request to its stop."""

    pool: str
    workers: int
    """The number of rows that `trace --workers` lists."""
    came_up: int
    never_up: int
    """The workers that stopped without coming up. The rest are booting."""
    seconds: float
    booting_seconds: float
    cost: float


def read_bills(store: Store, now: float) -> list[Bill]:
    rows = store.rows(
        "SELECT pool, count(*), count(ready), sum(ready IS NULL AND stopped IS NOT NULL),"
        " total(paid), total(coalesce(ready - requested, paid)), total(surcharge + paid * price / 3600)"
        " FROM (SELECT *, max(0, coalesce(stopped, ?) - requested) AS paid FROM workers)"
        " GROUP BY pool ORDER BY pool",
        now,
    )
    return [Bill(*row) for row in rows]
