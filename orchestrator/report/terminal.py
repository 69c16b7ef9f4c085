"""The results as text for a terminal or a job's log."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from orchestrator.console import aligned
from orchestrator.data.summary import dataset_notes
from orchestrator.report.intervals import Estimate
from orchestrator.report.results import ADAPTATION_NOTE, selection_note, summary_rows
from orchestrator.state.grid import Grid
from orchestrator.wording import some

SHOWN_PER_CAUSE = 5


def table_lines(grid: Grid) -> list[str]:
    seeds = len({bracket.seed for bracket in grid.run.brackets})
    lines = []
    for dataset, own in groupby(summary_rows(grid), itemgetter("dataset")):
        methods = [list(rows) for _, rows in groupby(own, itemgetter("method"))]
        header = [
            dataset + " (modified)" * (methods[0][0]["benchmark"] == "modified"),
            *(row["target"] for row in methods[0]),
        ]
        body = [
            [rows[0]["method"] + " *" * rows[0]["adaptation"], *(_cell(row, seeds) for row in rows)]
            for rows in methods
        ]
        lines += ["", *aligned(header, body)]
    spread = f"mean ± standard error over n = {seeds} seeds" if seeds > 1 else "n = 1 seed"
    scored = (
        f"Held-out accuracy in %, {spread}."
        if lines
        else "No domain was held out. `ssel export` gives the model."
    )
    lines += ["", f"{scored} {selection_note(grid)}"]
    if any(bracket.adaptation for bracket in grid.run.brackets):
        lines.append(ADAPTATION_NOTE)
    return lines + notes(grid) + _failures(grid)


def _cell(row: dict[str, Any], seeds: int) -> str:
    if not row["n"]:
        return "missing"
    text = str(Estimate(row["mean"], row["stderr"], row["n"]))
    return text if row["n"] == seeds else f"{text} (n = {row['n']} of {seeds})"


def notes(grid: Grid) -> list[str]:
    found = []
    for dataset, domains in grid.run.datasets.items():
        brackets = [bracket for bracket in grid.run.brackets if bracket.dataset == dataset]
        folds = {
            (target, tuple(own.sources)): own.shared.get(target, domains[target].shared)
            for own in brackets
            for target in own.scored_on
        }
        found += dataset_notes(dataset, grid.run.benchmarks.get(dataset), domains, folds)
    if guessing := [trial for trial in grid.trials() if trial.verdict.selected and trial.record.is_at_chance]:
        found.append(f"At chance on source validation, so nothing was learnt: {some(map(str, guessing), 3)}.")
    return found


def _failures(grid: Grid) -> list[str]:
    """Every cause, with the first trials that met it."""
    lines = []
    for trials in grid.failures():
        lines += [f"Failed: {trial} ({trial.id}): {trial.error}" for trial in trials[:SHOWN_PER_CAUSE]]
        if len(trials) > SHOWN_PER_CAUSE:
            lines.append(f"{len(trials) - SHOWN_PER_CAUSE} more failed that way; results.csv lists them.")
    if lines:
        lines.append(f"Tracebacks: {grid.folder.trial('<trial>').traceback}. The same command tries again.")
    return lines + grid.folder.stop_lines()
