"""`ssel export`, `ssel predict` and `ssel evaluate`."""

import typer

commands = typer.Typer(rich_markup_mode=None)
