"""`ssel report` and `ssel dashboard`."""

import typer

commands = typer.Typer(rich_markup_mode=None)
