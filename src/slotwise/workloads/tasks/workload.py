"""slotwise's own tasks: the workload, and the way in to its parts."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from slotwise.config.pools import DemandSettings, PoolSettings
from slotwise.config.settings import Settings
from slotwise.model.clock import Clock
from slotwise.model.environments import INHERITED, checksums
from slotwise.model.jobs import Ending, JobState, Launch, Reading
from slotwise.model.plans import Plan, PoolPlan
from slotwise.model.reasons import Reason, Why
from slotwise.model.resources import Resources
from slotwise.model.snapshots import PoolView, WorkerView
from slotwise.model.tasks import Submission
from slotwise.scheduling.capacity import PoolLimit
from slotwise.scheduling.handovers import handovers
from slotwise.store.database import Store
from slotwise.store.roster import Roster
from slotwise.workloads.protocol import Backlog, Resizer, Workload
from slotwise.workloads.tasks.agents import SILENCE, Agents
from slotwise.workloads.tasks.dispatcher import Dispatcher, Hooks
from slotwise.workloads.tasks.file_run import FileRun
from slotwise.workloads.tasks.forecasts import Forecasts
from slotwise.workloads.tasks.inputs import measure_inputs
from slotwise.workloads.tasks.intake import Intake
from slotwise.workloads.tasks.queries import Queries
from slotwise.workloads.tasks.resume import Resumption
from slotwise.workloads.tasks.sessions import Session

_MOST_FIRST_LOOKS = 20  # Jobs a tick. Each is a request to the provider.


class Tasks(Workload):
    """Apart from those of `Workload`, any thread may call any method here or in its parts, with no lock."""

    is_external = False

    def __init__(
        self,
        store: Store,
        roster: Roster,
        clock: Clock,
        folder: Path,
        hooks: Hooks,
        on_demand: Callable[[Iterable[str]], None],
        observing: Reason | None,
    ) -> None:
        """`on_demand` is told the task pools when more work has come to wait than the workers could take."""
        self.stood_down = observing if observing and observing.why is Why.COPY else None
        """Why the tasks are another controller's. None is then taken in, sent or given up."""
        self._dispatcher = Dispatcher(store, roster, clock, folder, hooks, on_demand, self.stood_down)
        self._scheduler, self._lock, self._clock = self._dispatcher.scheduler, store.lock, clock
        self._forecasts = Forecasts(self._scheduler)
        self.agents = Agents(self._dispatcher)
        self.intake = Intake(self._dispatcher)
        self.queries = Queries(self._dispatcher, self.agents)

    def configure(self, settings: Settings, limits: Mapping[str, PoolLimit]) -> None:
        with self._lock:
            self._dispatcher.settings = settings
            self._dispatcher.ledger.pushes = settings.records.push is not None
            self._scheduler.configure(settings.scheduler, dict(limits), settings.controller.period)
            self._scheduler.placement.packer.forecasting = frozenset(
                name
                for name, pool in settings.task_pools.items()
                if isinstance(pool.scaling, DemandSettings) and pool.scaling.idle_timeout == "auto"
            )

    def restore(self) -> None:
        """Take up the tasks and workers that the store holds."""
        with self._lock:
            self._dispatcher.restore()
            self._dispatcher.flush()

    def flush(self) -> None:
        """Place what can be placed, commit all that has happened, and then send the orders."""
        with self._lock:
            self._dispatcher.flush()

    def upkeep(self) -> None:
        """Give up silent agents, and start the retries that are due."""
        with self._lock:
            self.agents.expire_leases()
            self._dispatcher.flush()

    def measure_inputs(self) -> None:
        """Read the sizes of the `inputs` that tasks are waiting for. Blocks on the file system."""
        measure_inputs(self._dispatcher)

    def pause(self, is_paused: bool) -> None:
        """While it is paused, no task starts and none asks for a worker."""
        with self._lock:
            self._dispatcher.paused = is_paused

    def begin_run(
        self,
        submission: Submission,
        file: str,
        resumed: Resumption | None,
        settings: Settings,
        *,
        is_probe: bool = False,
    ) -> FileRun:
        """Store a file's tasks. It must come before `restore`."""
        return FileRun(self._dispatcher, self.agents, submission, file, resumed, settings, is_probe)

    # The rest is the `Workload` that the controller's tick uses.

    def launch(self, name: str, pool: PoolSettings) -> Launch:
        traits, dial = pool.traits, self._dispatcher.hooks.dial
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
            self.secrets(pool),
        )

    def secrets(self, pool: PoolSettings) -> Mapping[str, str]:
        return {"SLOTWISE_AGENT_TOKEN": self._dispatcher.hooks.dial.token}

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
            self._dispatcher.roster.save_idle(session.member)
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
        self._dispatcher.roster.pools[pool].abandoned = {
            id for id in barred if id in jobs and jobs[id].state is JobState.RUNNING
        }
        self._scheduler.tick(self._clock.time())

    def workers(self, pool: str) -> list[WorkerView]:
        views, fleet = [], self._scheduler.fleet.workers
        running = self._forecasts.running(pool, self._clock.time())
        silent_before = self._clock.monotonic() - SILENCE
        for session in self._sessions(pool):
            member = session.member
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
        now, period = self._clock.time(), self._dispatcher.settings.controller.period
        leads = {pool.name: pool.boot_time + period for pool in pools if pool.size.time is not None}
        ahead = handovers(self._scheduler, now, leads)
        found = (
            [] if self._dispatcher.paused else self._scheduler.placement.demand(ahead.places, ahead.starts_in)
        )
        found = [(group, replace(demand, source=group.key)) for group, demand in found]
        apart = [(group.sample, demand) for group, demand in found if group.is_queue]
        rest = [demand for group, demand in found if not group.is_queue]
        demand = (*self._forecasts.demand(apart, now), *rest, *ahead.restarts)
        return Backlog(demand, waiting_apps=int(bool(demand)), next_change=ahead.next_due)

    def expect(self, plan: Plan) -> None:
        self._dispatcher.outlooks = {outlook.source: outlook for outlook in plan.outlooks}
        self._scheduler.expect_workers(frozenset(pool.name for pool in plan.pools if pool.has_room_coming))

    def close_workers(self, pool: str, jobs: Sequence[str]) -> None:
        """For good: a call to stop a job may take effect even if it fails, so no task may follow it there."""
        by_job = self._dispatcher.roster.pools[pool].by_job
        for job in jobs:
            if member := by_job.get(job):
                self.agents.close(member.id)
            else:
                self.agents.barred.setdefault(pool, set()).add(job)

    def resize(self, plan: PoolPlan, provider: Resizer) -> list[str]:
        # Closing them was enough, since all work comes from here.
        return provider.resize(plan.target, list(plan.stop), partial(self._still_idle, plan.name))

    def _still_idle(self, pool: str, jobs: Sequence[str]) -> Collection[str]:
        with self._lock:
            by_job, sessions = self._dispatcher.roster.pools[pool].by_job, self._dispatcher.sessions
            return [job for job in jobs if job not in by_job or not sessions[by_job[job].id].holds]

    def stopped(self, plan: PoolPlan, jobs: Collection[str]) -> None:
        roster = self._dispatcher.roster.pools[plan.name]
        for job in jobs:
            if member := roster.by_job.get(job):
                self.agents.dismiss(self._dispatcher.sessions[member.id], "released")
        self.agents.barred.get(plan.name, set()).difference_update(jobs)
        roster.abandoned.difference_update(jobs)

    def overloaded(self) -> None:
        with self._lock:
            self._scheduler.overloaded(self._clock.time())

    def close(self) -> None:
        with self._lock:
            self._dispatcher.save_learned()
            self.intake.objects.hurry()
            self.intake.objects.sweep()

    def _sessions(self, pool: str) -> list[Session]:
        sessions = self._dispatcher.sessions
        members = self._dispatcher.roster.pools[pool].members.values()
        return [sessions[member.id] for member in members if member.id in sessions]
