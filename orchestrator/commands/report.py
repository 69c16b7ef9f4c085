"""`ssel report` and `ssel dashboard`."""

from typing import Annotated

import typer

from orchestrator.commands.parts import Folder, exit_statuses, open_run
from orchestrator.console import say
from orchestrator.storage import require_folder, user_location

COMPARISON_FOLDER = "comparison"

commands = typer.Typer(rich_markup_mode=None)


@commands.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR [DIR ...]", help="The --out of each run.")],
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help=f"Default: the run's folder, or ./{COMPARISON_FOLDER} for several."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="ROW", help="The row to compare with. Default: erm, or the first.")
    ] = None,
    focus: Annotated[
        str | None,
        typer.Option(metavar="ROW", help="The row of the detailed figures. Default: the best ssel."),
    ] = None,
    no_thumbnails: Annotated[bool, typer.Option("--no-thumbnails", help="Put no image in the page.")] = False,
    pdf: Annotated[bool, typer.Option("--pdf", help="Write each figure as a PDF too.")] = False,
) -> None:
    """Write report.html, the tables and the figures, also of a partial run or of several runs."""
    with exit_statuses():
        from orchestrator.report.results import write_results
        from orchestrator.report.write import PAGE, write_report
        from orchestrator.state.claim import is_live
        from orchestrator.state.grid import Grid

        runs = [*dict.fromkeys(map(open_run, folders))]
        in_place = out is None and len(runs) == 1
        place = runs[0].path if in_place else user_location("--out", out or COMPARISON_FOLDER)
        # Asked first: a run that ends meanwhile writes newer results than those read here.
        owns_results = in_place and not is_live(place)
        grids = [Grid(folder, folder.read()) for folder in runs]
        require_folder("--out", place)
        if owns_results:
            write_results(grids[0])
        write_report(grids, place, baseline=baseline, focus=focus, thumbnails=not no_thumbnails, pdf=pdf)
        say(f"Report: {place / PAGE}")


@commands.command()
def dashboard(
    folder: Folder,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the panels, and contact no server.")
    ] = False,
) -> None:
    """Create or update a run's workspace in Weights & Biases."""
    with exit_statuses():
        from orchestrator.state.grid import Grid
        from orchestrator.tracking.dashboard import outline, publish

        run_folder = open_run(folder)
        grid = Grid(run_folder, run_folder.read())
        say("\n".join(outline(grid)) if dry_run else f"Dashboard: {publish(grid)}")
