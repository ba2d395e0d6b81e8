"""A whole tick, from reading the provider to the commit, and the cost of placement."""

from benchmarks.measure import report, scratch, seconds
from benchmarks.rig import Rig, shapes


def tick_seconds(workers: int, waiting: int) -> float:
    with scratch() as folder:
        rig = Rig(folder, workers)
        # About six tasks fill a worker.
        rig.submit(shapes(waiting + 8 * workers))
        assert sum(group.count for group in rig.controller.tasks.queries.waiting()) >= waiting
        return seconds(rig.tick, repeats=31)


def main() -> None:
    for what, small, large, target in (
        ("1,000,000 tasks waiting against 100,000", (100, 100_000), (100, 1_000_000), 2),
        ("10,000 full workers against 1,000", (1_000, 10_000), (10_000, 10_000), 12),
    ):
        before, after = tick_seconds(*small), tick_seconds(*large)
        report(
            f"a tick, {what}",
            f"{after * 1000:.1f} ms / {before * 1000:.1f} ms = {after / before:.2f}x",
            f"at most {target}x",
        )
    with scratch() as folder:
        rig = Rig(folder, 64)
        rig.submit(shapes(8_200))
        rig.finish_all(one_by_one=True)
        tries = rig.store.row("SELECT avg(tries) FROM tasks")[0]
    report("placement tries a task, 8,200 in 100 shapes on 64 workers", f"{tries:.2f}", "at most 2")
