"""`slotwise run`: the service, for one task file, until its tasks have ended."""

import time
from collections.abc import Callable
from pathlib import Path

from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.model.overrides import Action
from slotwise.model.tasks import Submission
from slotwise.model.units import format_number
from slotwise.service.service import Service
from slotwise.store.journal import PoolJournal
from slotwise.store.overrides import Overrides
from slotwise.workloads.tasks import FileRun, Resumption, check_fit_of_settings, check_outputs

_RELEASE_SECONDS = 120  # Several of a provider's slowest calls.
_RELEASE_PAUSE = 0.5  # Seconds between two tries.


def check_run(settings: Settings, submission: Submission, state: Path) -> None:
    """Refuse, before anything is started or written, a run that could not end."""
    check_fit_of_settings(submission, settings)
    check_outputs(submission, str(state.absolute()))
    check_pools_can_start(settings)


def check_pools_can_start(settings: Settings) -> None:
    if all(pool.mode == "observe" for pool in settings.pools.values()):
        raise InputError('every task pool has `mode = "observe"`, so no task would run. Use `slotwise plan`.')
    prices = [pool.price for pool in settings.pools.values()]
    if (budget := settings.controller.max_cost_per_hour) is not None and budget < min(prices):
        raise InputError(
            f"`controller.max_cost_per_hour` is {format_number(budget)}, "
            f"and the cheapest worker costs {format_number(min(prices))}."
        )


def start_run(service: Service, submission: Submission, file: str, resumed: Resumption | None) -> FileRun:
    """Store the file's tasks, end any drain, and start the service."""
    run = service.controller.tasks.begin_run(submission, file, resumed, service.settings)
    return _start(service, run, run.batch)


def start_probe(service: Service, probe: Submission, file: str, last_batch: int | None) -> FileRun:
    """Starts a run that only looks at files. The file's own tasks wait, and stay stored however old."""
    run = service.controller.tasks.begin_run(
        probe, f"{file} (its files)", None, service.settings, is_probe=True
    )
    return _start(service, run, last_batch)


def end_drains(service: Service) -> None:
    """Undoes the drain of every pool. It must be called before the service starts."""
    for name in service.settings.pools:
        Overrides(PoolJournal(service.store, name)).lift(Action.DRAIN)
    service.store.commit()


def _start(service: Service, run: FileRun, kept_batch: int | None) -> FileRun:
    end_drains(service)
    service.start(kept_batch)
    run.advance()
    return run


def release_all_workers(service: Service, gives_up: Callable[[], bool]) -> list[str]:
    """Stops the service's ticking. Returns the pools that could not be emptied."""
    service.stop_ticking()
    deadline = time.monotonic() + _RELEASE_SECONDS
    while (left := _release_workers(service)) and time.monotonic() < deadline and not gives_up():
        time.sleep(_RELEASE_PAUSE)
    return left


def _release_workers(service: Service) -> list[str]:
    """Take one step towards no workers, and return the pools that are not there yet."""
    controller, left = service.controller, []
    if not service.folder.path.exists():
        # The local provider's records went with the folder, so the agents are told to leave.
        controller.tasks.agents.dismiss_all()
        return []
    for name, pool in controller.pools.items():
        pool.is_closing = True
        controller.tick(name)
        may_leak = pool.reading and pool.reading.must_be_watched
        if not pool.observes and (pool.slots > pool.fewest_slots or pool.stale or may_leak):
            left.append(name)
    return left


def pools_left_standing(service: Service) -> list[str]:
    """Returns the pools that have an earlier controller's workers, and that this run does not name."""
    controller = service.controller
    return sorted(set(controller.tasks.agents.pools().values()) - controller.pools.keys())
