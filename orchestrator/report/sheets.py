"""The report's tables as plain cells, which the page, LaTeX and Markdown all render."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.grouping import grouped
from orchestrator.report.intervals import LEVEL, Estimate, estimate, percent
from orchestrator.report.outputs import METRIC_TITLES, Scores, measure_of
from orchestrator.report.results import ADAPTATION_NOTE, benchmark_status, selection_note
from orchestrator.report.study import Row, Study, seed_means
from orchestrator.report.verdict import points, reading, span
from orchestrator.wording import counted


@dataclass(frozen=True)
class Cell:
    text: str
    stderr: str = ""
    note: str = ""
    kind: str = ""  # best, gap or a verdict's tone


@dataclass(frozen=True)
class Sheet:
    title: str
    notes: list[str]
    header: list[str]
    rows: list[list[Cell]]  # each begins with its name
    ranked: int  # a rule sets the rows after these apart


def accuracy_sheet(study: Study, rows: Sequence[Row]) -> Sheet:
    has_mean = len(study.columns) > 1
    rows = sorted(rows, key=lambda row: not study.is_rival(row))
    estimates = {row: [*row.cells.values(), *[row.mean] * has_mean] for row in rows}
    rivals = [row for row in rows if study.is_rival(row)]
    best = [_highest(column) for column in zip(*(estimates[row] for row in rivals), strict=True)]

    def cells(row: Row) -> list[Cell]:
        found = [_cell(own, row) for own in estimates[row]]
        for place, own in enumerate(estimates[row] if study.holds_out and row in rivals else []):
            if own and own.mean == best[place]:
                found[place] = replace(found[place], kind="best")
        return [Cell(str(row)), *found, *[_worst(row)] * has_mean, Cell(str(len(row.by_seed)))]

    body = [cells(row) for row in rows]
    bold = ["Bold: the highest mean, which may be within the noise."]
    return Sheet(
        f"{study.name}{' (modified)' * _is_modified(study)}: {study.scored_on} accuracy in %",
        _notes(study, rows) + bold * any(cell.kind == "best" for own in body for cell in own),
        ["Method", *study.columns, *["Mean", "Worst domain"] * has_mean, "n"],
        body,
        len(rivals),
    )


def _highest(column: Sequence[Estimate | None]) -> float | None:
    """Nothing is best while a rival lacks an error bar."""
    means = [own.mean for own in column if own and own.n > 1]
    return max(means) if len(means) == len(column) > 1 else None


def _cell(value: Estimate | None, row: Row) -> Cell:
    if value is None:
        return Cell("missing", kind="gap")
    cell = Cell(percent(value.mean), "" if value.stderr is None else percent(value.stderr))
    lacking = replace(cell, note=f"n = {value.n} of {row.planned_seeds}", kind="gap")
    return lacking if value.n < row.planned_seeds else cell


def _worst(row: Row) -> Cell:
    if not all(row.cells.values()):
        return _cell(None, row)
    column = row.hardest_first[0]
    return replace(_cell(row.cells[column], row), stderr="", note=column)


def _is_modified(study: Study) -> bool:
    first = study.rows[0].results[0]
    return benchmark_status(first.run.grid, first.values["dataset"]) == "modified"


def difference_sheet(study: Study) -> Sheet | None:
    if not study.differences:
        return None
    body = []
    for row, own in study.differences.items():
        tone, words = reading(own)
        interval = span(own.interval) if own.interval else "none"
        body.append([*map(Cell, [str(row), points(own.mean), interval, str(own.n)]), Cell(words, kind=tone)])
    notes = ["Of the mean over held-out domains, paired by seed, with Student's t interval."]
    if (tests := sum(bool(own.interval) for own in study.differences.values())) > 1:
        notes.append(f"Each interval stands alone; the verdict allows for {tests} comparisons (Holm).")
    return Sheet(
        f"{study.name}: difference from {study.baseline} in points",
        notes + _rules([study.baseline, *study.differences]),
        ["Method", "Difference", f"{LEVEL:.0%} interval", "n", "Verdict"],
        body,
        len(body),
    )


def metric_sheet(study: Study, scores: Scores) -> Sheet:
    def cells(row: Row) -> list[Cell]:
        means = (seed_means(row.selected, study.columns, measure_of(scores, own)) for own in METRIC_TITLES)
        best_seed = Cell(percent(max(row.by_seed.values()))) if row.by_seed else _cell(None, row)
        return [Cell(str(row)), *(_cell(estimate(own), row) for own in means), best_seed]

    meaning = (
        "Classes weigh the same, so recall equals balanced accuracy. A lower calibration error is better. "
        "The best seed is an extra, for papers that report it: it overstates what a new seed would reach."
    )
    return Sheet(
        f"{study.name}: {study.scored_on} metrics in %, averaged over the domains",
        [*_notes(study, study.trained), meaning],
        ["Method", *METRIC_TITLES.values(), "Best seed's accuracy"],
        [cells(row) for row in study.trained],
        sum(map(study.is_rival, study.trained)),
    )


def _notes(study: Study, rows: Sequence[Row]) -> list[str]:
    seeds = {row.planned_seeds for row in rows}
    over = counted(max(seeds), "seed") if len(seeds) == 1 else "n seeds"
    notes = [f"Mean ± standard error over {over}." if max(seeds) > 1 else "One seed, so no error bars."]
    notes += ["A mean counts only the seeds that have every domain."] * study.is_partial
    return notes + _rules(rows)


def _rules(rows: Sequence[Row]) -> list[str]:
    rules = grouped(dict.fromkeys(row.run for row in rows), lambda run: selection_note(run.grid))
    notes = [
        f"{', '.join(run.name for run in runs)}: " * (len(rules) > 1) + rule for rule, runs in rules.items()
    ]
    if any(row.adapts for row in rows):
        notes.append(ADAPTATION_NOTE)
    if any(row.is_oracle for row in rows):
        notes.append("† Oracle: selection has read target labels. Never ranked with other rules.")
    return notes
