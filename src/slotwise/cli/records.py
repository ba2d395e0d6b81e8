"""Commands: records."""

import typer

commands = typer.Typer()
