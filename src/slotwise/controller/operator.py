"""What a user can ask of the running controller about its pools."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from slotwise.controller.controller import Controller
from slotwise.controller.overriding import set_override, undo_override
from slotwise.controller.pool import Pool
from slotwise.model.errors import InputError
from slotwise.model.overrides import Action, Override
from slotwise.model.status import ServiceStatus
from slotwise.model.workers import Member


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


def step_in(
    controller: Controller, override: Override, names: Sequence[str], *, undo: bool = False
) -> dict[str, str]:
    """Set or undo the override for each named pool or worker. With no names, for every pool.

    Returns, by each one's own name, what now holds for it in words.
    """
    with controller.store.lock:
        # With the store stuck, this refuses before anything is in force that a restart would forget.
        controller.store.commit(patient=True)
        targets = [_find(controller, override.action, name) for name in names or controller.pools]
        now, texts = controller.clock.time(), {}
        for _, member in targets:
            if undo and member and member.closed is not None and override.action is Action.DRAIN:
                raise InputError(f"worker {member.id} has been closed, which cannot be undone.")
        for pool, member in targets:
            worker = member.id if member else ""
            if undo:
                undo_override(pool, override.action, worker, now)
            else:
                set_override(pool, replace(override, worker=worker), now)
                if override.action is Action.DRAIN:
                    _close_agents(controller, pool, [member] if member else pool.roster.by_job.values())
            texts[worker or pool.name] = str(pool.overridden(override.action, worker) or "")
        controller.configure_tasks()
        controller.tasks.flush()
        controller.store.commit(patient=True)
        for pool, _ in targets:
            controller.wake(pool.name)
    return texts


def _find(controller: Controller, action: Action, name: str) -> tuple[Pool, Member | None]:
    takes_pools, takes_workers = action is not Action.PROTECT, action in (Action.DRAIN, Action.PROTECT)
    if takes_pools and name in controller.pools:
        return controller.pools[name], None
    found = [
        (pool, member)
        for pool in controller.pools.values()
        for member in pool.roster.members.values()
        if takes_workers and name in (member.id, member.job, member.identity)
    ]
    if len(found) > 1:
        raise InputError(
            f'"{name}" could be {" or ".join(member.id for _, member in found)}. Name one of those.'
        )
    if not found:
        what = " or ".join(noun for noun, fits in (("pool", takes_pools), ("worker", takes_workers)) if fits)
        raise InputError(f'there is no {what} "{name}". `slotwise plan` lists the pools and their workers.')
    return found[0]


def _close_agents(controller: Controller, pool: Pool, members: Iterable[Member]) -> None:
    """Agents are closed at once, so that no task starts there after the answer."""
    for member in members:
        if member.lease and not pool.overrides.get(Action.PROTECT, member.id):
            controller.tasks.agents.close(member.id)
