"""Commands: report."""

import typer

commands = typer.Typer()
