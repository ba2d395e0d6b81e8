"""An operator who steps in at random, and what was promised of that."""

from contextlib import suppress

from slotwise.controller.operator import step_in
from slotwise.model.errors import InputError
from slotwise.model.overrides import Action, Override
from slotwise.store.database import StoreError
from tests.faults.world import require


class Operator:
    def __init__(self, site, within):
        self._site, self._world = site, site.world
        self._holding = set()
        """By action and name: the overrides that were acknowledged, until they are undone."""
        self.under_way = 0
        self.drained, self._protected = set(), {}
        for _ in range(self._world.random.choice((0, 0, 2, 5))):
            self._world.after(self._world.random.uniform(0, within), self._step_in)
            self.under_way += 1

    def before_a_change(self, pool):
        require((Action.PAUSE, pool) not in self._holding, "a paused pool is left alone", pool)

    def before_a_stop(self, pool, jobs):
        for job in jobs:
            self.before_a_change(pool)
            # A protection ends when its worker is lost, even if the same job then brings up another.
            is_same_worker = self._worker_of(job) == self._protected.get(job)
            is_protected = is_same_worker and (Action.PROTECT, job) in self._holding
            require(not is_protected, "a protected worker stays", job)

    def _worker_of(self, job):
        rosters = (pool.roster.by_job for pool in self._site.controller.pools.values())
        return next((by_job[job].id for by_job in rosters if job in by_job), None)

    def _step_in(self):
        site, random = self._site, self._world.random
        self.under_way -= 1
        action, name = random.choice(list(Action)), random.choice(list(site.pools))
        jobs = list(site.controller.pools[name].roster.by_job) if site.controller else []
        size = random.randint(0, site.settings.pools[name].max_workers)
        if action is Action.PROTECT or (action is Action.DRAIN and random.random() < 0.5):
            name = random.choice(jobs or ["nobody"])
        if (action, name) in self._holding or (Action.PROTECT, name) in self._holding:
            return
        # Even a request that was not answered may have taken effect.
        self.under_way += 1
        if action is Action.DRAIN:
            self.drained.add(name)
        self._world.after(random.uniform(1, 30), self._undo, action, name)
        bounds = {"min_workers": size, "max_workers": size} if action is Action.SCALE else {}
        with suppress(InputError):
            if self._ask(Override(action, **bounds), name):
                self._holding.add((action, name))
                if action is Action.PROTECT:
                    self._protected[name] = self._worker_of(name)

    def _undo(self, action, name):
        self._holding.discard((action, name))
        is_done = False
        try:
            is_done = self._ask(Override(action), name, undo=True)
        except InputError:  # The worker is gone, or closed for good.
            is_done = True
        finally:
            self.under_way -= is_done
            if not is_done:
                self._world.after(1, self._undo, action, name)

    def _ask(self, override, name, *, undo=False):
        self._world.tell("the operator asks", override, name, undo)
        with suppress(StoreError):
            return bool(self._site.controller and step_in(self._site.controller, override, [name], undo=undo))
        return False
