"""What a user can ask of the running controller about its pools."""

from collections.abc import Sequence
from dataclasses import replace

from slotwise.controller.controller import Controller
from slotwise.controller.pool import DRAINED
from slotwise.model.errors import InputError
from slotwise.model.status import ServiceStatus


def status(controller: Controller) -> ServiceStatus:
    with controller.store.lock:
        now, tasks, pools = controller.clock.time(), controller.tasks, []
        for pool in controller.pools.values():
            # Workers come and fill between ticks.
            last, workers = pool.status, pool.workload.workers(pool.name)
            current = replace(
                last,
                cost=pool.roster.cost(now),
                worker_cpus=pool.size.cpus,
                workers=len(workers),
                busy=sum(worker.idle_since is None for worker in workers),
                booting=max(0, min(last.booting, last.slots - len(pool.roster.by_job))),
            )
            pools.append(current)
        rosters = controller.roster.pools.values()
        without_tasks = ServiceStatus(
            running=True,
            dry_run=controller.dry_run,
            pools=tuple(pools),
            tasks={},
            rejected_configuration=controller.rejected_configuration,
            warnings=tuple(controller.left_limited.values()),
            cost=sum(roster.cost(now) for roster in rosters),
            cost_per_hour=sum(roster.cost_per_hour for roster in rosters),
            waiting_executors=sum(backlog.waiting_executors for backlog in controller.backlogs.values()),
        )
        return tasks.queries.add_to(without_tasks)


def drain(controller: Controller, names: Sequence[str], *, undo: bool = False) -> list[str]:
    """Close workers, or whole pools until that is undone. With no names, every pool. Returns the names."""
    with controller.store.lock:
        pools, agents = controller.pools, controller.tasks.agents.pools()
        for name in names:
            if name not in pools and (undo or name not in agents):
                what = "pool" if undo else "pool or task worker"
                raise InputError(f'there is no {what} "{name}". `slotwise status` lists the pools.')
        workers = [name for name in names if name not in pools]
        chosen = [pool for pool in pools.values() if not names or pool.name in names]
        for pool in chosen:
            pool.drained = not undo
            pool.journal.stage(DRAINED, None if undo else "")
            if not undo:
                workers += [member.id for member in pool.roster.by_job.values() if member.id in agents]
        for worker in workers:
            controller.tasks.agents.close(worker)
        controller.tasks.flush()
        controller.store.commit()
        for name in {pool.name for pool in chosen} | {agents[worker] for worker in workers}:
            controller.wake(name)
    return list(names) or [pool.name for pool in chosen]
