"""Commands: replay."""

import typer

commands = typer.Typer()
