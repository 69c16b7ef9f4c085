"""The `ssel` command. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import time
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands import report as report_cli
from orchestrator.commands import shipping as shipping_cli
from orchestrator.commands.parts import FAILED, Folder, exit_statuses, open_run
from orchestrator.console import say

app = typer.Typer(
    help="Leave-one-domain-out grids for image classifiers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
data = typer.Typer(help="Check or prepare a dataset.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(report_cli.commands)
app.add_typer(shipping_cli.commands)
app.add_typer(data, name="data")

Experiment = Annotated[str, typer.Argument(help="A YAML file, or a preset such as demo, fast or full_grid.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]", help="As in train.epochs=2.")
]
Address = Annotated[str | None, typer.Option(help="Join this Ray cluster: host:port or auto.")]
Dataset = Annotated[str, typer.Argument(help="A known name, a path, or an experiment file.")]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from orchestrator.versions import package_versions

        say(", ".join(f"{name} {version}" for name, version in package_versions().items()))
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the versions in use.")
    ] = False,
) -> None:
    # Importing PyTorch and Ray makes a million objects, and scanning them again and again takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@app.command()
def run(
    experiment: Experiment,
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: ~/ssel-runs/<experiment>.")] = None,
    address: Address = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and print the plan.")] = False,
) -> None:
    """Run an experiment, or resume it."""
    with exit_statuses():
        from orchestrator.commands.run import run_experiment, show_plan

        if dry_run:
            show_plan(experiment, overrides or [], out, address)
        elif (run_experiment(experiment, overrides or [], out, address)["status"] == "failed").any():
            raise typer.Exit(FAILED)


@app.command()
def estimate(experiment: Experiment, overrides: Overrides = None, address: Address = None) -> None:
    """Time a few steps for the grid's hours, disk and memory."""
    with exit_statuses():
        started = time.monotonic()
        from orchestrator.commands.estimate import estimate_experiment

        estimate_experiment(experiment, overrides or [], address, started)


@app.command()
def status(folder: Folder) -> None:
    """Show a run's progress, failures and table so far."""
    with exit_statuses():
        from orchestrator.report.terminal import table_lines
        from orchestrator.state import claim
        from orchestrator.state.grid import Grid

        run_folder = open_run(folder)
        is_live = claim.is_live(run_folder.path)
        if is_live and not run_folder.record.exists():
            return say("Running: preparing the data.")
        if not run_folder.record.exists() and (lines := run_folder.stop_lines()):
            return say(lines[0])
        grid = Grid(run_folder, run_folder.read())
        if grid.is_closed:
            state = "Done"
        elif is_live:
            state = f"Running, {grid.live_share_done:.0%} done, {grid.time_left()}"
        else:
            state = f"Stopped at {grid.share_done:.0%}; the same command resumes"
        for line in [f"{grid.run.name}: {state}.", grid.counts(), *table_lines(grid)]:
            say(line)
    return None


@app.command()
def sync(folder: Folder) -> None:
    """Upload a run's records to Weights & Biases."""
    with exit_statuses():
        from orchestrator.tracking.mirror import upload

        upload(open_run(folder))


@app.command()
def methods(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all, with installed plugins.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="As the reference page.")] = False,
) -> None:
    """List each method with its paper, options, defaults and needs."""
    with exit_statuses():
        from orchestrator.planning.user_code import allow_imports_from
        from ssel import reference, registry

        allow_imports_from([Path.cwd()])
        found = map(registry.find_method, names or [*registry.METHODS, *registry.installed(registry.GROUP)])
        lines = (reference.as_markdown if markdown else reference.as_text)(own.cls for own in found)
        say("\n".join(lines).rstrip())


@data.command("check")
def check_data(dataset: Dataset, overrides: Overrides = None) -> None:
    """Count images, and find unreadable files, duplicates and gaps."""
    with exit_statuses():
        from orchestrator.commands.data import check

        check(dataset, overrides or [])


@data.command("prepare")
def prepare_data(dataset: Dataset, overrides: Overrides = None, address: Address = None) -> None:
    """Download a known dataset if it is missing, and write the shards."""
    with exit_statuses():
        from orchestrator.commands.data import prepare

        prepare(dataset, overrides or [], address)
