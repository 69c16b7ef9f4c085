"""The `ssel` command. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import errno
import gc
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.console import say
from orchestrator.storage import Remote, user_location
from ssel.errors import InputError

if TYPE_CHECKING:
    from orchestrator.records import RunFolder

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Leave-one-domain-out grids for image classifiers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
data = typer.Typer(help="Check or prepare a dataset.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data, name="data")

Experiment = Annotated[str, typer.Argument(help="A YAML file, or a preset such as demo or full_grid.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]", help="As in train.epochs=2.")
]
Address = Annotated[str | None, typer.Option(help="Join this Ray cluster: host:port or auto.")]
Dataset = Annotated[str, typer.Argument(help="A known name, a path, or an experiment file.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="The --out of a run.")]


@app.callback()
def _collect_garbage_seldom() -> None:
    # Importing PyTorch and Ray makes a million objects, and scanning them again and again takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def _exit_statuses() -> Iterator[None]:
    # `ray job stop` and schedulers send SIGTERM, which should end a run as cleanly as Ctrl-C does.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except OSError as error:
        typer.echo(f"Error: {getattr(error, 'cause', error)}", err=True)  # Ray wraps a task's error
        is_bad_path = error.errno in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP, errno.EROFS)
        raise typer.Exit(BAD_INPUT if is_bad_path else FAILED) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes.", err=True)
        raise typer.Exit(INTERRUPTED) from None


@app.command()
def run(
    experiment: Experiment,
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: ~/ssel-runs/<experiment>.")] = None,
    address: Address = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and print the plan.")] = False,
) -> None:
    """Run an experiment, or resume it."""
    with _exit_statuses():
        from orchestrator import driver

        if dry_run:
            driver.dry_run(experiment, overrides or [], out, address)
        elif (driver.run_experiment(experiment, overrides or [], out, address)["status"] == "failed").any():
            raise typer.Exit(FAILED)


@app.command()
def estimate(experiment: Experiment, overrides: Overrides = None, address: Address = None) -> None:
    """Time a few steps for the grid's hours, disk and memory."""
    with _exit_statuses():
        started = time.monotonic()
        from orchestrator.estimate import estimate_experiment

        estimate_experiment(experiment, overrides or [], address, started)


@app.command()
def status(folder: Folder) -> None:
    """Show a run's progress, failures and table so far."""
    with _exit_statuses():
        from orchestrator import claim
        from orchestrator.grid import Grid
        from orchestrator.table import table_lines

        run_folder = _run_folder(folder)
        is_live = claim.is_live(run_folder.path)
        if is_live and not run_folder.record.exists():
            return say("Running: preparing the data.")
        if not run_folder.record.exists() and (lines := run_folder.stop_lines()):
            return say(lines[0])
        grid = Grid(run_folder, run_folder.read())
        if grid.is_closed:
            state = "Done"
        elif is_live:
            state = f"Running, {grid.share_done:.0%} done, {grid.time_left()}"
        else:
            state = f"Stopped at {grid.share_done:.0%}; the same command resumes"
        for line in [f"{grid.run.name}: {state}.", grid.counts(), *table_lines(grid)]:
            say(line)
    return None


@app.command()
def sync(folder: Folder) -> None:
    """Upload a run's records to Weights & Biases."""
    with _exit_statuses():
        from orchestrator.mirror import UploadError, upload

        try:
            upload(_run_folder(folder))
        except UploadError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(FAILED) from None


@app.command()
def methods(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all, with installed plugins.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="As the reference page.")] = False,
) -> None:
    """List each method with its paper, options, defaults and needs."""
    with _exit_statuses():
        from orchestrator.user_code import allow_imports_from
        from ssel import reference, registry

        allow_imports_from([Path.cwd()])
        found = map(registry.find_method, names or [*registry.METHODS, *registry.installed(registry.GROUP)])
        lines = (reference.as_markdown if markdown else reference.as_text)(own.cls for own in found)
        say("\n".join(lines).rstrip())


@data.command("check")
def check_data(dataset: Dataset, overrides: Overrides = None) -> None:
    """Count images, and find unreadable files, duplicates and gaps."""
    with _exit_statuses():
        from orchestrator.data.commands import check

        check(dataset, overrides or [])


@data.command("prepare")
def prepare_data(dataset: Dataset, overrides: Overrides = None, address: Address = None) -> None:
    """Download a known dataset if it is missing, and write the shards."""
    with _exit_statuses():
        from orchestrator.data.commands import prepare

        prepare(dataset, overrides or [], address)


def _run_folder(text: str) -> "RunFolder":
    from orchestrator.records import RunFolder

    if isinstance(path := user_location("DIR", text), Remote):
        path.check_bucket()
    return RunFolder(path)
