"""Adds what has been learned of run times to a snapshot of the tasks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from slotwise.model.snapshots import Demand, Running
from slotwise.scheduling.queues import Queue
from slotwise.scheduling.scheduler import Scheduler

_MOST_QUEUES, _MOST_RUNNING = 128, 1024
"""How many queues and running tasks get a forecast, so that a tick stays short. The rest count as long."""


class Forecasts:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._waiting_since: dict[Queue, float] = {}

    def demand(self, found: Sequence[tuple[Queue, Demand]], now: float) -> tuple[Demand, ...]:
        """Returns the demands with their forecasts, and notes since when each queue has waited."""
        demands = [demand for _, demand in found]
        forecasting, before = self._scheduler.placement.packer.forecasting, self._waiting_since
        self._waiting_since = {}
        for index, (queue, demand) in enumerate(found[:_MOST_QUEUES]):
            if not (queue.shape.request.supervisor or forecasting.isdisjoint(queue.pools)):
                since = self._waiting_since[queue] = before.get(queue, now)
                chances = self._scheduler.run_times.forecast(demand.name, demand.need).chances
                demands[index] = replace(demand, chances=chances, waited=abs(now - since))
        return tuple(demands)

    def running(self, pool: str, now: float) -> dict[str, tuple[Running, ...]]:
        """Returns, by worker, the running tasks whose end can be forecast."""
        scheduler, found = self._scheduler, dict[str, list[Running]]()
        if not (self._waiting_since and pool in scheduler.placement.packer.forecasting):
            return {}
        workers = (w for w in scheduler.fleet.workers.values() if w.pool == pool and w.open)
        tasks = ((worker.id, *task) for worker in workers for task in worker.tasks.items())
        for worker, entry, room in islice(tasks, _MOST_RUNNING):
            chances = scheduler.run_times.forecast(entry.request.kind, room).chances
            if chances and not entry.request.supervisor:
                age = 0 if entry.started is None else now - entry.started
                found.setdefault(worker, []).append(Running(room, age, chances))
        return {worker: tuple(running) for worker, running in found.items()}
