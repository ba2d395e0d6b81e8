"""`worker`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.options import AnyConfig, State, state_folder
from slotwise.model.errors import InputError

commands = typer.Typer()


@commands.command()
def worker(
    pool: Annotated[
        str, typer.Option(metavar="NAME", envvar="SLOTWISE_POOL", help="The pool that it is in.")
    ],
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            envvar="SLOTWISE_URL",
            help="The controller. [default: the state folder's]",
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="[default: SLOTWISE_AGENT_TOKEN, else the state folder's]"),
    ] = None,
    cpus: Annotated[
        float | None, typer.Option(metavar="N", min=0.001, max=10**6, help="[default: all it may use]")
    ] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="[default: all it may use]")] = None,
    gpus: Annotated[int | None, typer.Option(metavar="N", min=0, help="[default: those visible]")] = None,
    gpu_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Matched against tasks' `gpus.type`.")
    ] = None,
    state: State = None,
    config: AnyConfig = None,
) -> None:
    """Be the agent on a worker. Providers start it."""
    from slotwise.agent.main import run_worker
    from slotwise.model.ownership import AGENT_TOKEN_FILE
    from slotwise.model.units import parse_size

    environment, folder = os.environ, state_folder(state)
    authority = environment.get("SLOTWISE_AUTHORITY")
    if url is None:
        from slotwise.client.connection import living_owner

        owner = living_owner(folder)
        url, authority = owner.url or owner.local_url, authority or owner.authority
    token = environment.get("SLOTWISE_AGENT_TOKEN") or environment.get("YT_SECURE_VAULT_SLOTWISE_AGENT_TOKEN")
    try:
        size = parse_size(memory) if memory else None
        if token_file or not token:
            token = (token_file or folder / AGENT_TOKEN_FILE).read_text()
    except OSError as error:
        raise InputError(
            f"no token: cannot read {error.filename}. Set SLOTWISE_AGENT_TOKEN to the text of the "
            f"controller's {AGENT_TOKEN_FILE} file, or give --token-file."
        ) from error
    except ValueError as error:
        raise InputError(f"--memory or --token-file: {error}") from error
    job = next(filter(None, map(environment.get, ("SLOTWISE_JOB_ID", "YT_JOB_ID", "SLURM_JOB_ID"))), None)
    raise typer.Exit(
        run_worker(
            url=url,
            pool=pool,
            token=token.strip(),
            cpus=cpus,
            memory=size,
            gpus=gpus,
            gpu_type=gpu_type,
            job=job,
            authority=authority or None,
        )
    )
