"""The steps of `slotwise run`: find what the last run left, run the rest, and conclude."""

import sys
import time
from contextlib import ExitStack
from functools import partial

from slotwise.cli.foreground import Foreground, RunOptions, fork
from slotwise.cli.logging import configure_logging
from slotwise.cli.resuming import tell_of_start
from slotwise.cli.terminal import say, show_json
from slotwise.config.load import load_settings
from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.model.tasks import Submission
from slotwise.model.units import GB
from slotwise.service.machine import for_tasks_only, oversize_warning, with_default_pool, with_exactly
from slotwise.service.run import check_run, start_probe, start_run
from slotwise.service.service import Service
from slotwise.store.batches import tally
from slotwise.store.moves import follow_run_file
from slotwise.store.resume import last_run
from slotwise.workloads.tasks import STILL_RUNS, ChangedFiles, Resumption, Seen


def run_to_end(submission: Submission, options: RunOptions) -> int:
    """Returns the exit status."""
    # One task for each request, so that a reload need not go through them all.
    shapes = Submission(list({task.request: task for task in submission.tasks}.values()))
    load = partial(_settings, shapes, options)
    settings = load()
    check_run(settings, submission, options.state)
    if options.config and (warning := oversize_warning(settings)):
        say(f"warning: {warning}")
    started = fork(options.state) if options.detach else None
    configure_logging()
    began = time.monotonic()
    seen: Seen | None = None
    while True:
        # Workers outlast a service, so each step has one of its own and finds the store as a restart would.
        with ExitStack() as leaving:
            foreground = Foreground(settings, options, leaving)
            service = foreground.service
            resume = partial(_resumption, service, submission, options)
            resumption = resume(seen)
            if options.restart == "resume" and resumption and resumption.files.unseen:
                say("Having a worker look at the files that cannot be vouched for from here.")
                last = resumption.last.batch if resumption.last else None
                probe = start_probe(service, resumption.files.probe(), options.file, last)
                if (status := foreground.follow(probe)) is not None:
                    return status
                seen = foreground.what_was_seen(probe)
                continue
            resumed = resumption if options.restart == "resume" else None
            run = start_run(service, submission, options.file, resumed)
            if options.config:
                service.follow(options.config, load)
            tell_of_start(len(submission.tasks), run.batch, resumption, options.restart)
            if started:
                if options.as_json:
                    show_json({"batch": run.batch})
                    sys.stdout.flush()
                foreground.detach()
                started()
            reasons = resumed.reasons if resumed else {}
            taken_over = {position for position, reason in reasons.items() if reason == STILL_RUNS}
            started = seen = None
            if (status := foreground.follow(run)) is not None:
                return status
            # Their stamps came only with their results.
            again = resume(None) if taken_over and not foreground.interrupted else None
            if not (again and taken_over & again.suspects):
                return foreground.conclude(run, time.monotonic() - began)
            say("The files of a task that was taken over may have changed while it ran. Resuming once more.")


def _resumption(
    service: Service, submission: Submission, options: RunOptions, seen: Seen | None
) -> Resumption | None:
    """Returns what this run could keep of the last, or None if the last has no bearing on it."""
    follow_run_file(service.store, options.file, submission.workdir)
    last = last_run(service.store, options.file)
    if last is None and options.restart != "resume":
        return None
    counts = tally(service.store, [last.batch] if last else [])
    if last and not last.ended and options.restart is None:
        raise InputError(
            f"the last run of {submission.source} was cut off, with {counts['succeeded']} of "
            f"{sum(counts.values())} tasks done.\n"
            "Add --resume to go on from there, or --fresh to start again."
        )
    has_failed = counts["succeeded"] < sum(counts.values())
    if options.restart == "resume" or has_failed or any(task.command.results for task in submission.tasks):
        files = ChangedFiles(service.settings, submission.workdir, seen)
        return Resumption(service.store, options.file, submission.tasks, files)
    return None


def _settings(shapes: Submission, options: RunOptions) -> Settings:
    settings = for_tasks_only(load_settings(options.config), options.config)
    settings = (
        with_exactly(settings, options.jobs, shapes)
        if options.jobs
        else with_default_pool(settings, options.config)
    )
    changes: dict[str, object] = {}
    if options.jobs:
        changes["scheduler"] = settings.scheduler.model_copy(update={"max_running": options.jobs})
    if options.print_output:
        # It is printed from the store, so next to nothing may be cut there.
        changes["records"] = settings.records.model_copy(
            update={"output_per_task": GB, "output_total": 8 * GB}
        )
    return settings.model_copy(update=changes)
