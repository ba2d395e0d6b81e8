"""The real controller over a virtual cloud."""

import pytest

from slotwise.config.settings import Settings
from slotwise.controller import operator
from slotwise.controller.controller import Controller
from slotwise.model.reasons import in_words
from slotwise.store.batches import Origin
from slotwise.store.database import Store
from slotwise.taskfiles.submissions import build_submission
from tests.standins.cloud import BOOT_SECONDS, Cloud
from tests.support import VirtualClock

PERIOD = 5
POOL = {"max_workers": 4, "boot_time": BOOT_SECONDS, "scaling": {"idle_timeout": 30}}


class Site:
    def __init__(self, folder):
        self.clock = VirtualClock()
        self.cloud = Cloud(self.clock)
        self.provider = self.cloud.provider
        self._folder, self._store = folder, Store.in_memory()
        self.restart(Settings())

    def restart(self, settings):
        self.controller = Controller(
            self._store, self.clock, self._folder, providers=lambda *pool: self.provider(*pool)
        )
        self.cloud.agents = self.controller.tasks.agents
        self.controller.start(settings)

    def __getitem__(self, pool):
        return self.cloud.engines[pool]

    def configure(self, controller=None, **pools):
        tables = {
            "controller": {"period": PERIOD, **(controller or {})},
            "pools": {name: POOL | pool for name, pool in pools.items()},
        }
        self.controller.configure(Settings.model_validate(tables))

    def submit(self, count=1, seconds=20, **keys):
        tasks = [{"command": f"sleep {seconds}", **keys}] * count
        return self.controller.tasks.intake.submit(
            build_submission({"workdir": "/", "tasks": tasks}), Origin()
        )

    def run(self, seconds):
        controller = self.controller
        for _ in range(seconds):
            self.clock.sleep(1)
            with controller.store.lock:
                self.cloud.advance()
                controller.tasks.upkeep()
            for name in controller.pools if int(self.clock.monotonic()) % PERIOD == 0 else ():
                controller.tick(name)

    def until(self, condition, within=3600):
        for _ in range(within):
            if condition():
                return
            self.run(1)
        pytest.fail(f"not within {within}s: {self.status()}")

    def succeed(self, count, within=3600):
        self.until(lambda: self.status().tasks["succeeded"] == count, within)

    def status(self):
        return operator.status(self.controller)

    def pool(self, name):
        return next(pool for pool in self.status().pools if pool.name == name)

    def why(self, task):
        return in_words(self.controller.tasks.queries.why([task]).get(task, ((),))[0])

    def pools_used(self):
        return [run.machine.pool for run in self.cloud.runs]

    def cut_short(self):
        return [run.task for run in self.cloud.runs if run.cut_short]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
