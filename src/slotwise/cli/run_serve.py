"""`run` and `serve`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.options import (
    Config,
    Cpus,
    FailFast,
    Json,
    Memory,
    Retries,
    State,
    Time,
    configuration_file,
    run_file,
    settings_in_force,
    state_folder,
    with_flags,
)
from slotwise.model.errors import InputError
from slotwise.model.ownership import DRY_RUN_STATE, READ_TOKEN_FILE

commands = typer.Typer()

TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Act for a state folder that was restored or copied.")
]


@commands.command()
def run(
    tasks: Annotated[str, typer.Argument(metavar="TASKS", help="A task file, or - for standard input.")],
    config: Config = None,
    state: State = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep what earlier runs of the file finished.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start again, even if the last run was cut off.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Go on in the background; follow with `wait`.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option("-j", "--jobs", metavar="N", min=1, max=100_000, help="At most N at a time.")
    ] = None,
    print_output: Annotated[
        bool, typer.Option("--print", help="Print each task's output as it ends.")
    ] = False,
    cpus: Cpus = None,
    memory: Memory = None,
    time: Time = None,
    retries: Retries = None,
    fail_fast: FailFast = False,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Run a task file to its end. Workers are started and released as needed."""
    if resume and fresh:
        raise InputError("--resume keeps finished work and --fresh drops it. Give one of them.")
    if print_output and as_json:
        raise InputError("--print and --json both write to standard output. Give one of them.")
    from slotwise.cli.foreground import RunOptions
    from slotwise.cli.run_to_end import run_to_end
    from slotwise.taskfiles.files import read_task_file
    from slotwise.taskfiles.submissions import build_submission

    flags = {"cpus": cpus, "memory": memory, "time": time, "retries": retries}
    submission = build_submission(with_flags(read_task_file(tasks, str(Path.cwd())), fail_fast, **flags))
    options = RunOptions(
        file=run_file(tasks),
        config=configuration_file(config),
        state=state_folder(state),
        restart="resume" if resume else "fresh" if fresh else None,
        jobs=jobs,
        detach=detach,
        take_over=take_over,
        print_output=print_output,
        as_json=as_json,
    )
    raise typer.Exit(run_to_end(submission, options))


@commands.command()
def serve(
    config: Config = None,
    state: State = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help=f"Observe, plan and record only. [state folder: {DRY_RUN_STATE}]"),
    ] = False,
    standby: Annotated[
        bool, typer.Option("--standby", help="Wait for the state folder's owner to go, then take over.")
    ] = False,
    take_over: TakeOver = False,
    as_json: Annotated[bool, typer.Option("--json", help="Log a JSON object a line.")] = False,
) -> None:
    """Scale the pools and take tasks until stopped. Workers keep running then."""
    import signal
    import threading

    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    import structlog

    from slotwise.api.server import serving
    from slotwise.cli.logging import configure_logging
    from slotwise.service.machine import oversize_warning
    from slotwise.service.service import Service
    from slotwise.service.standby import stand_by

    configure_logging(as_json=as_json, dated=True)
    log, settings = structlog.get_logger(), settings_in_force(config)
    folder = (state or Path(DRY_RUN_STATE)) if dry_run else state_folder(state)
    path = configuration_file(config)
    build = partial(Service, dry_run=dry_run, take_over=take_over)
    service = stand_by(build, folder, settings, path, stop) if standby else build(folder, settings)
    if service is None:
        log.info("stopped", reason="it was only standing by")
        return
    with service:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: service.stopping.set())
        if stop.is_set():
            return
        if not dry_run and (warning := oversize_warning(service.settings)):
            log.warning("the pools are larger than this machine", problem=warning)
        service.start()
        if path:
            service.follow(path, lambda: settings_in_force(path))
        with serving(service):
            address = service.listener.url or service.listener.local_url
            log.info(
                "dry run" if dry_run else "serving", url=address, token_file=str(folder / READ_TOKEN_FILE)
            )
            while not service.stopping.wait(0.5):
                pass
        if service.failure:
            raise service.failure
    log.info("stopped", reason="any workers keep running")


@commands.command(hidden=True)
def serve_on_demand(config: Config = None, state: State = None) -> None:
    """What `Client.start` and `Executor` run, when the state folder has no service."""
    import signal

    from slotwise.api.server import serving
    from slotwise.cli.logging import configure_logging
    from slotwise.service.machine import for_tasks_only
    from slotwise.service.on_demand import serve_while_wanted
    from slotwise.service.run import check_pools_can_start, end_drains
    from slotwise.service.service import Service

    configure_logging(dated=True)
    path = configuration_file(config)
    check_pools_can_start(settings := for_tasks_only(settings_in_force(path), path))
    with Service(state_folder(state), settings, must_act=True) as service:
        signal.signal(signal.SIGTERM, lambda *_: service.stopping.set())
        end_drains(service)
        service.start(on_demand=True)
        if path:
            service.follow(path, lambda: for_tasks_only(settings_in_force(path), path))
        with serving(service):
            serve_while_wanted(service)
        if service.failure:
            raise service.failure
