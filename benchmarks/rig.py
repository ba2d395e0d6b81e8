"""The real controller and store in this process, with workers that exist only as its sessions."""

import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from slotwise.cli.logging import silence_logging
from slotwise.config.settings import Settings
from slotwise.controller.controller import Controller
from slotwise.model.jobs import Job, JobState, Reading
from slotwise.model.messages import PROTOCOL, Hello, Orders, Report, Result, Start
from slotwise.model.units import MB
from slotwise.providers.protocol import StillIdle
from slotwise.store.batches import Origin
from slotwise.store.database import Store
from slotwise.taskfiles.submissions import build_submission
from slotwise.workloads.tasks.sessions import Session

SHAPES = 100


def shapes(tasks: int, **keys: object) -> list[dict[str, object]]:
    """Tasks in 100 shapes of 1 to 4 CPUs and up to 12.5 GB, the shapes taking turns in runs of ten."""
    return [
        {"name": f"kind{n % SHAPES}", "cpus": 1 + n % 4, "memory": f"{(1 + n % SHAPES // 4) * 512}MB"}
        | {"command": "/bin/true {n}", "each": {"n": list(range(10))}, **keys}
        for n in range(tasks // 10)
    ]


class _FixedProvider:
    def __init__(self, workers: int) -> None:
        self.jobs = tuple(Job(f"job-{number}", JobState.RUNNING) for number in range(workers))

    def observe(self, ask: Collection[str] = ()) -> Reading:
        return Reading(len(self.jobs), len(self.jobs), jobs=self.jobs, lists_all_jobs=True)

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        raise AssertionError("the pool's bounds are equal")

    def recover(self) -> None:
        pass

    def close(self) -> None:
        pass


class _Worker:
    def __init__(self) -> None:
        self.holding: list[int] = []
        self.seen = self.reports = 0

    def send(self, orders: Orders) -> None:
        self.holding += [assignment.key for assignment in orders.assign]
        self.seen = orders.issued

    def close(self) -> None:
        pass


class Rig:
    def __init__(self, folder: Path, workers: int, peak: Callable[[int], int] = lambda key: 100 * MB) -> None:
        silence_logging()
        self._peak = peak
        pool = {"cpus": 16, "memory": "64GB", "min_workers": workers, "max_workers": workers}
        settings, provider = Settings.model_validate({"pools": {"main": pool}}), _FixedProvider(workers)
        folder.mkdir(exist_ok=True)
        self.store = Store.open(folder)
        self.controller = Controller(self.store, time, folder, providers=lambda *_: provider)
        self.controller.start(settings)
        self._workers = []
        for job in provider.jobs:
            hello = Hello(
                PROTOCOL,
                "",
                identity=job.id,
                pool="main",
                job=job.id,
                host="",
                size=settings.pools["main"].size,
                clock=time.time(),
            )
            link = _Worker()
            self._workers.append((link, self.controller.tasks.agents.greet(hello, link)[0]))
        self.tick()

    def submit(self, tasks: list[dict[str, object]]) -> None:
        self.controller.tasks.intake.submit(build_submission({"workdir": "/", "tasks": tasks}), Origin())

    def tick(self) -> None:
        self.controller.tick("main")

    def finish_all(self, *, one_by_one: bool, but: int = 0) -> None:
        """Each worker in turn ends its oldest task, or all that it has, until only so many are left."""
        tasks = self.controller.tasks
        while tasks.queries.unfinished > but:
            for link, session in self._workers:
                self._report(link, session, 1 if one_by_one else len(link.holding))
                if one_by_one:
                    tasks.flush()
            tasks.flush()

    def _report(self, link: _Worker, session: Session, count: int) -> None:
        ended, link.holding, link.reports = link.holding[:count], link.holding[count:], link.reports + 1
        starts = tuple(Start(key, time.time() - 1) for key in ended)
        results = tuple(Result(key, 0, 1.0, self._peak(key), 1.0) for key in ended)
        self.controller.tasks.agents.receive(
            session, Report(link.reports, link.seen, (*ended, *link.holding), starts, (), results)
        )
