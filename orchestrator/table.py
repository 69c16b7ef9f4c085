"""The results as text for a terminal or a job's log."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.cells import cell_len

from orchestrator.grid import Grid
from orchestrator.results import summary_rows

MOST_FAILURES_SHOWN = 10


def table_lines(grid: Grid) -> list[str]:
    seeds = len({bracket.seed for bracket in grid.run.brackets})
    lines = []
    for dataset, own in groupby(summary_rows(grid), itemgetter("dataset")):
        methods = [list(rows) for _, rows in groupby(own, itemgetter("method"))]
        header = [dataset, *(row["target"] for row in methods[0])]
        body = [[rows[0]["method"], *(_cell(row, seeds) for row in rows)] for rows in methods]
        lines += ["", *_aligned(header, body)]
    spread = f"mean ± standard error over n = {seeds} seeds" if seeds > 1 else "n = 1 seed"
    lines += ["", f"Held-out accuracy in %, {spread}. Selected on source validation."]
    return lines + _notes(grid) + _failures(grid)


def _cell(row: dict[str, Any], seeds: int) -> str:
    if not row["n"]:
        return "missing"
    text = f"{100 * row['mean']:.1f}" + ("" if row["stderr"] is None else f" ± {100 * row['stderr']:.1f}")
    return text if row["n"] == seeds else f"{text} (n = {row['n']} of {seeds})"


def _aligned(header: list[str], body: list[list[str]]) -> list[str]:
    # Never cut to the terminal's width: a number with its end missing is worse than a wrapped line.
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]

    def line(cells: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        return "   ".join([cells[0] + gaps[0], *map(str.__add__, gaps[1:], cells[1:])])

    return [line(header), line(["-" * width for width in widths]), *map(line, body)]


def _notes(grid: Grid) -> list[str]:
    notes = []
    targets = {(bracket.dataset, bracket.target) for bracket in grid.run.brackets}
    for dataset, domains in grid.run.datasets.items():
        classes = {label for domain in domains.values() for label in domain.class_counts}
        for name, domain in domains.items():
            if domain.unreadable:
                notes.append(f"{dataset}/{name}: unreadable files left out: {len(domain.unreadable)}.")
            if (dataset, name) in targets and domain.shared:
                notes.append(f"{dataset}/{name}: images that a source also holds: {domain.shared}.")
            if lacking := sorted(classes - domain.class_counts.keys()):
                notes.append(f"{dataset}/{name} has no image of: {', '.join(lacking)}.")
            seen = {label for other in domains.keys() - {name} for label in domains[other].class_counts}
            if (dataset, name) in targets and (unseen := sorted(domain.class_counts.keys() - seen)):
                count = sum(domain.class_counts[label] for label in unseen)
                notes.append(
                    f"{dataset}/{name}: no source has {', '.join(unseen)}; {count} images count as wrong."
                )
    return notes


def _failures(grid: Grid) -> list[str]:
    failed = [trial for trial in grid.trials() if trial.verdict.status == "failed"]
    lines = [f"Failed: {trial} ({trial.id}): {trial.record.error}" for trial in failed[:MOST_FAILURES_SHOWN]]
    if len(failed) > len(lines):
        lines.append(f"{len(failed) - len(lines)} more failed.")
    if failed:
        lines.append(f"Tracebacks: {grid.folder.trial('<trial>').traceback}. The same command tries again.")
    return lines
