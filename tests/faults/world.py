"""One seed's time, luck and disk."""

import heapq
import random
import sqlite3
from collections import Counter
from itertools import count

from slotwise.store.database import Store

ODDS = {
    "crash at a commit": 0.006,
    "crash in a provider's call": 0.02,
    "failed commit": 0.03,
    "lost message": 0.08,
    "delayed message": 0.08,
    "repeated message": 0.08,
    "slow call": 0.05,
    "slow plan": 0.8,
    "timeout after taking effect": 0.15,
    "request that arrives late": 0.25,
    "job that brings up no worker": 0.15,
    "late suspension": 0.5,
}
"""At each step where it can happen."""
BLOWS = (
    *("crash", "full disk", "clock jump", "503 storm", "partial listings", "another's suspension"),
    *("dropped connection", "cut network", "dead worker", "preempted worker", "frozen worker"),
    "forgotten alias",
)
"""These strike at random times."""
SPARK_ODDS = {
    # A tick reads many more pages than it makes calls to its provider.
    "crash while Spark is read": 0.003,
    "lost page": 0.03,
    "slow page": 0.02,
    "application during a stop": 0.3,
    "pause before a stop": 0.5,
}
SPARK_BLOWS = (
    *("unreachable master", "restarted master", "failover", "unreadable drivers"),
    *("lost Spark worker", "dead Spark worker", "preempted Spark worker"),
)
FAULTS = (*ODDS, *BLOWS, *SPARK_ODDS, *SPARK_BLOWS)
_ALL_ODDS = ODDS | SPARK_ODDS


class Crash(BaseException):
    """The controller's process is gone. While this unwinds it, nothing that it tries has any effect."""


class Violation(BaseException):
    """Not an `Exception`, so that the code under test cannot swallow it."""


def require(condition, promise, detail=""):
    if not condition:
        raise Violation(f"{promise}: {detail}")


class WallClock:
    """One host's. Sleeping lets the rest of the world go on, as other threads and hosts would."""

    def __init__(self, world):
        self._world, self.epoch = world, 1_800_000_000.0

    def time(self):
        return self.epoch + self._world.now

    def monotonic(self):
        return self._world.now

    def sleep(self, seconds):
        self._world.run(max(seconds, 0.001))


class World:
    def __init__(self, seed, story=None, *, with_spark=False):
        self.random = random.Random(seed)
        self.now = 0.0
        self.injected = Counter()
        self.dying = False
        self.story = story
        # A seed has only some kinds of fault, since one kind can hide what another would show.
        share = self.random.choice((0.25, 0.5, 0.9))
        possible = FAULTS if with_spark else (*ODDS, *BLOWS)
        self.faults = [fault for fault in possible if self.random.random() < share]
        self._until, self._due, self._order = {}, [], count()

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action, arguments))

    def run(self, seconds):
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            when, _, action, arguments = heapq.heappop(self._due)
            self.now = max(self.now, when)
            action(*arguments)
        self.now = max(self.now, end)

    def tell(self, *words):
        if self.story:
            self.story(f"{self.now:8.3f}", *words)

    def strikes(self, fault):
        if fault not in self.faults or self.random.random() >= _ALL_ODDS[fault]:
            return False
        self.note(fault)
        return True

    def note(self, fault, *details):
        self.injected[fault] += 1
        self.tell("FAULT", fault, *details)

    def begin(self, trouble, seconds):
        self._until[trouble] = self.now + seconds

    def has(self, trouble):
        return self.now < self._until.get(trouble, 0)

    def calm(self):
        # Threads interleave on a sound system too.
        self.faults, self._until = [fault for fault in self.faults if fault == "slow plan"], {}

    def crash(self):
        self.dying = True
        raise Crash

    def may_crash(self, fault):
        if self.dying or self.strikes(fault):
            self.crash()


class Disk(sqlite3.Connection):
    """A database that outlives its controllers, and whose commits may fail or be a controller's last."""

    @classmethod
    def of(cls, world):
        disk = sqlite3.connect(":memory:", isolation_level=None, factory=cls)
        disk.deserialize(_EMPTY)
        disk.world = world
        return disk

    def execute(self, sql, parameters=()):
        if sql != "COMMIT":
            return super().execute(sql, parameters)
        world = self.world
        world.may_crash("crash at a commit")
        if world.has("full disk") or world.strikes("failed commit"):
            raise sqlite3.OperationalError("database or disk is full")
        super().execute(sql)
        return world.may_crash("crash at a commit")

    def one(self, sql, *parameters):
        row = self.execute(sql, parameters).fetchone()
        return row and row[0]


_EMPTY = Store.in_memory()._db.serialize()
