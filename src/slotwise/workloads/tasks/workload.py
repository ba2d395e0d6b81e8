"""slotwise's own tasks, as the controller sees a workload."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from slotwise.config.pools import DemandSettings, PoolSettings
from slotwise.config.settings import Settings
from slotwise.model.environments import INHERITED, checksums
from slotwise.model.jobs import Ending, JobState, Launch, Reading
from slotwise.model.plans import Outlook, Plan, PoolPlan
from slotwise.model.resources import Resources
from slotwise.model.snapshots import PoolView, WorkerView
from slotwise.providers.protocol import Provider
from slotwise.scheduling.capacity import PoolLimit
from slotwise.scheduling.handovers import handovers
from slotwise.scheduling.queues import Band, Queue
from slotwise.workloads.protocol import Backlog
from slotwise.workloads.tasks.agents import SILENCE, Agents
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.forecasts import Forecasts
from slotwise.workloads.tasks.lifetimes import usable
from slotwise.workloads.tasks.sessions import Session

_MOST_FIRST_LOOKS = 20  # Jobs a tick. Each is a request to the provider.


@dataclass(frozen=True, slots=True)
class Dial:
    """How agents reach the controller."""

    local_url: str = ""
    url: str = ""
    token: str = ""
    authority: str = ""


def declared_size(pool: PoolSettings) -> Resources:
    return pool.size._replace(time=pool.lifetime and usable(pool.lifetime))


def pool_limits(settings: Settings, real_sizes: Mapping[str, Resources]) -> dict[str, PoolLimit]:
    return {
        name: PoolLimit(real_sizes.get(name) or declared_size(pool), pool.peak_workers, pool.price)
        for name, pool in settings.task_pools.items()
    }


class TaskWorkload:
    name = "tasks"
    can_drain = True
    idles_first = False

    def __init__(self, dispatcher: Dispatcher, agents: Agents) -> None:
        self.dispatcher, self.agents = dispatcher, agents
        self.dial = Dial()
        self.outlooks: dict[Queue | Band, Outlook] = {}
        self._scheduler, self._clock = dispatcher.scheduler, dispatcher.clock
        self._asked: list[Queue | Band] = []
        self._forecasts = Forecasts(dispatcher.scheduler)

    def configure(self, settings: Settings, real_sizes: Mapping[str, Resources]) -> None:
        self.dispatcher.settings = settings
        self.dispatcher.ledger.pushes = settings.records.push is not None
        self._scheduler.configure(
            settings.scheduler,
            pool_limits(settings, real_sizes),
            settings.controller.period,
        )
        self._scheduler.placement.packer.forecasting = frozenset(
            name
            for name, pool in settings.task_pools.items()
            if isinstance(pool.scaling, DemandSettings) and pool.scaling.idle_timeout == "auto"
        )

    def launch(self, name: str, pool: PoolSettings) -> Launch:
        traits, dial = pool.traits, self.dial
        # -P keeps the job's folder off the import path, where a user's file could shadow a library.
        program = pool.program or (
            (sys.executable, "-P", "-m", "slotwise") if traits.has_our_python else ("slotwise",)
        )
        flags = {
            "--url": dial.local_url if traits.is_on_this_machine else dial.url,
            "--pool": name,
            "--cpus": pool.cpus,
            "--memory": pool.memory and f"{pool.memory}B",
            "--gpus": pool.gpus.count,
            "--gpu-type": pool.gpus.type,
        }
        arguments = [f"{flag}={value}" for flag, value in flags.items() if value is not None]
        return Launch(
            (*program, "worker", *arguments),
            pool.size,
            ({"SLOTWISE_AUTHORITY": dial.authority} if dial.authority else {})
            | ({INHERITED: checksums(os.environ)} if traits.has_our_python else {}),
            {"SLOTWISE_AGENT_TOKEN": dial.token},
        )

    def jobs_to_look_up(self, pool: str) -> Collection[str]:
        sessions = [session for session in self._sessions(pool) if session.member.job]
        silent = [session for session in sessions if session.link is None]
        # A server with no archive can later say that a job has ended only if it was once seen running.
        unseen = [session for session in sessions if session.link and not session.job_seen]
        return [
            *(str(session.member.job) for session in silent + unseen[:_MOST_FIRST_LOOKS]),
            *sorted(self.agents.barred.get(pool, ())),
        ]

    def settle(self, pool: str, reading: Reading, began: float) -> None:
        jobs = {job.id: job for job in reading.jobs}
        for session in self._sessions(pool):
            job = jobs.get(session.member.job or "")
            gone = job.state is JobState.ENDED if job else reading.lists_all_jobs and bool(session.member.job)
            session.may_be_cut_off |= job is not None and job.ending is Ending.UNREACHABLE
            session.job_seen |= job is not None
            # A listing is believed only where the agent's silence agrees with it.
            if gone and not session.may_be_cut_off and session.link is None and session.heard_at <= began:
                why = f"its job ended ({job.ending or 'no reason given'})" if job else "its job is gone"
                detail = f": {job.detail}" if job and job.detail else ""
                self.agents.lose(session, why + detail, job.ending if job else None)
        barred = self.agents.barred.get(pool, set())
        for id in list(barred):
            job = jobs.get(id)
            if job.state in (JobState.ENDED, JobState.FOREIGN) if job else reading.lists_all_jobs:
                barred.remove(id)
        self.dispatcher.roster.pools[pool].abandoned = {
            id for id in barred if id in jobs and jobs[id].state is JobState.RUNNING
        }
        self._scheduler.tick(self._clock.time())

    def workers(self, pool: str) -> list[WorkerView]:
        views, fleet, roster = [], self._scheduler.fleet.workers, self.dispatcher.roster
        running = self._forecasts.running(pool, self._clock.time())
        silent_before = self._clock.monotonic() - SILENCE
        for session in self._sessions(pool):
            member = session.member
            roster.save_idle(member)
            is_heard = session.link or session.heard_at > silent_before
            views.append(
                WorkerView(
                    id=member.id,
                    job=member.job,
                    free=fleet[member.id].free if is_heard else Resources(0),
                    idle_since=member.idle_since,
                    closed=member.closed is not None,
                    expires=member.expires,
                    running=running.get(member.id, ()),
                )
            )
        return views

    def backlog(self, pools: Sequence[PoolView]) -> Backlog:
        now, period = self._clock.time(), self.dispatcher.settings.controller.period
        leads = {pool.name: pool.boot_time + period for pool in pools if pool.size.time is not None}
        ahead = handovers(self._scheduler, now, leads)
        found = (
            [] if self.dispatcher.paused else self._scheduler.placement.demand(ahead.places, ahead.starts_in)
        )
        self._asked = [cohort.key for cohort, _ in found]
        apart = [(cohort.sample, demand) for cohort, demand in found if cohort.is_queue]
        rest = [demand for cohort, demand in found if not cohort.is_queue]
        demand = (*self._forecasts.demand(apart, now), *rest, *ahead.restarts)
        return Backlog(demand, waiting_apps=int(bool(demand)), next_change=ahead.next_due)

    def planned(self, plan: Plan) -> None:
        self.outlooks = dict(zip(self._asked, plan.outlooks, strict=False))
        self._scheduler.expect_workers(frozenset(pool.name for pool in plan.pools if pool.has_room_coming))

    def close_workers(self, pool: str, jobs: Sequence[str]) -> None:
        """For good: a call to stop a job may take effect even if it fails, so no task may follow it there."""
        by_job = self.dispatcher.roster.pools[pool].by_job
        for job in jobs:
            if member := by_job.get(job):
                self.close_worker(member.id)
            else:
                self.agents.barred.setdefault(pool, set()).add(job)

    def close_worker(self, worker: str) -> None:
        self.dispatcher.roster.close(self.dispatcher.sessions[worker].member, self._clock.time())
        self._scheduler.set_open(worker, False)

    def resize(self, plan: PoolPlan, provider: Provider) -> list[str]:
        # Closing them was enough, since all work comes from here.
        return provider.resize(plan.target, plan.stop, partial(self._still_idle, plan.name))

    def _still_idle(self, pool: str, jobs: Sequence[str]) -> Collection[str]:
        with self.dispatcher.store.lock:
            by_job, sessions = self.dispatcher.roster.pools[pool].by_job, self.dispatcher.sessions
            return [job for job in jobs if job not in by_job or not sessions[by_job[job].id].holds]

    def stopped(self, pool: str, asked: Sequence[str], stopped: Collection[str]) -> None:
        by_job = self.dispatcher.roster.pools[pool].by_job
        for job in stopped:
            if member := by_job.get(job):
                self.agents.dismiss(self.dispatcher.sessions[member.id], "released")
        self.agents.barred.get(pool, set()).difference_update(stopped)
        self.dispatcher.roster.pools[pool].abandoned.difference_update(stopped)

    def _sessions(self, pool: str) -> list[Session]:
        sessions = self.dispatcher.sessions
        members = self.dispatcher.roster.pools[pool].members.values()
        return [sessions[member.id] for member in members if member.id in sessions]
