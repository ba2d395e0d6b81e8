"""A pool under test: a provider, what it launches, and what its workers have seen."""

import os
import secrets
import signal
import time
from contextlib import suppress

import psutil

from slotwise.model.jobs import JobState, Launch
from slotwise.model.resources import Resources
from slotwise.model.units import MB
from slotwise.providers.protocol import PoolContext
from tests.support import MemoryJournal, wait_until

AWKWARD = "a 'b' \"c\" $HOME $(PATH) $$ `d`, e\nf é"

# Leaves a file named for its job, and another if it gets SIGUSR1.
WORKER = """
trap 'touch "$1/signalled/$SLOTWISE_JOB_ID"' USR1
trap 'kill $!; exit' TERM
sleep 600 &
printf '%s\\0' $$ "$2" "$PLAIN" "$SECRET" > "$1/$SLOTWISE_JOB_ID"
mv "$1/$SLOTWISE_JOB_ID" "$1/workers/"
while kill -0 $!; do wait; done
"""


class ShiftedClock:
    """The real clock, which a test can also move on."""

    ahead = 0
    sleep = staticmethod(time.sleep)

    def time(self):
        return time.time() + self.ahead

    def monotonic(self):
        return time.monotonic() + self.ahead


class Pool:
    def __init__(self, build, folder, name="small", owner=None):
        self.build, self.folder = build, folder
        self.secret = f"secret-{secrets.token_hex(8)}"
        self.command = ("/bin/sh", "-c", WORKER, "worker", str(folder), AWKWARD)
        self.size = Resources(1000, 200 * MB)
        self.clock = ShiftedClock()
        owner = owner or secrets.token_hex(6)
        self.context = PoolContext(name, owner, 4, folder / "state", self.launch, MemoryJournal(), self.clock)
        self.provider = build(self.context)
        self._neighbours = []
        for notes in ("workers", "signalled"):
            (folder / notes).mkdir(parents=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pool in (self, *self._neighbours):
            pool.provider.close()
            for job in filter(pool.is_alive, pool.workers()):
                pool.kill(job, signal.SIGTERM)

    def launch(self):
        return Launch(self.command, self.size, {"PLAIN": AWKWARD}, {"SECRET": self.secret})

    def neighbour(self, **identity):
        identity = {"name": self.context.pool, "owner": self.context.owner, **identity}
        self._neighbours.append(Pool(self.build, self.folder / secrets.token_hex(4), **identity))
        return self._neighbours[-1]

    def restart(self):
        """As after kill -9: the journal and the folder stay, and all in memory is lost."""
        self.provider.close()
        self.provider = self.build(self.context)
        self.provider.recover()

    def resize(self, slots, stop=(), still_idle=list):
        return self.provider.resize(slots, stop, still_idle)

    def grow(self, slots):
        """Returns the jobs, once all their workers run."""
        self.resize(slots)
        wait_until(lambda: len(self.live()) == slots == self.provider.observe().running, f"{slots} workers")
        return self.live()

    def job(self, job):
        return next((each for each in self.provider.observe([job]).jobs if each.id == job), None)

    def jobs(self, state):
        return [job for job in self.provider.observe().jobs if job.state is state]

    def ended(self):
        """The only job to end, once it has."""
        [job] = wait_until(lambda: self.jobs(JobState.ENDED), "a job to end")
        return job

    def wait_for_end_of(self, job):
        return wait_until(lambda: (now := self.job(job)).state is JobState.ENDED and now, f"{job} to end")

    def workers(self):
        return sorted(path.name for path in (self.folder / "workers").iterdir())

    def live(self):
        return list(filter(self.is_alive, self.workers()))

    def seen_by(self, job):
        """The worker's pid, its argument, and its two variables."""
        return (self.folder / "workers" / job).read_text().split("\0")[:-1]

    def is_alive(self, job):
        return is_alive(int(self.seen_by(job)[0]))

    def kill(self, job, number):
        with suppress(ProcessLookupError):
            os.kill(int(self.seen_by(job)[0]), number)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
