"""The results of one or more runs, arranged by dataset, table row, column and seed."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from statistics import fmean
from typing import Any

from orchestrator.grouping import grouped
from orchestrator.report.intervals import BySeed, Difference, Estimate, corrected, estimate, paired
from orchestrator.report.results import result_rows
from orchestrator.state.grid import Grid, TrialState
from orchestrator.state.records import TrialFolder
from ssel.errors import InputError, unknown

VALIDATION = "source validation"  # the one column of a run that holds out nothing


def method_names(label: str) -> list[str]:
    return re.split(r" [(\[]", label)[0].split("+")


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    grid: Grid


@dataclass(frozen=True, eq=False)
class Result:
    """A trial, scored on one target with one read-out."""

    run: Run
    trial: TrialState
    values: dict[str, Any]  # its row of results.csv

    @property
    def target(self) -> str:
        return self.values["target"]

    @property
    def column(self) -> str:
        return self.values["column"] if self.target else VALIDATION

    @property
    def seed(self) -> int:
        return self.trial.bracket.seed

    @property
    def accuracy(self) -> float | None:
        return self.values["test_acc" if self.target else "val_acc"]

    @property
    def is_readout(self) -> bool:
        """A read-out has an accuracy, but no logits or curves of its own."""
        return self.values["method"] != self.trial.bracket.method

    @property
    def folder(self) -> TrialFolder:
        return self.run.grid.folder.trial(self.trial.id)


Measure = Callable[[Result], float | None]
ACCURACY: Measure = attrgetter("accuracy")


def seed_means(results: Iterable[Result], columns: Sequence[str], measure: Measure = ACCURACY) -> BySeed:
    """Only a seed with every column has a mean, or a missing hard domain would raise it."""
    cells: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.column in columns and (value := measure(result)) is not None:
            cells[result.seed][result.column].append(value)
    complete = {seed: own for seed, own in sorted(cells.items()) if len(own) == len(columns)}
    return {seed: fmean(map(fmean, own.values())) for seed, own in complete.items()}


@dataclass(frozen=True, eq=False)
class Row:
    label: str
    results: list[Result]
    columns: list[str]  # of the whole table

    @property
    def run(self) -> Run:
        return self.results[0].run

    @property
    def method(self) -> str:
        return self.results[0].values["method"]

    @property
    def adapts(self) -> bool:
        return self.results[0].trial.bracket.adaptation

    @property
    def is_oracle(self) -> bool:
        return self.results[0].trial.bracket.selection == "oracle"

    @property
    def is_readout(self) -> bool:
        return self.results[0].is_readout

    @property
    def marks(self) -> str:
        return "*" * self.adapts + "†" * self.is_oracle

    def __str__(self) -> str:
        return f"{self.label} {self.marks}".rstrip()

    @cached_property
    def planned_seeds(self) -> int:
        return len({bracket.seed for bracket in self.run.grid.run.brackets})

    @cached_property
    def selected(self) -> list[Result]:
        return [result for result in self.results if result.trial.verdict.selected]

    @cached_property
    def cells(self) -> dict[str, Estimate | None]:
        return {column: estimate(seed_means(self.selected, [column])) for column in self.columns}

    @cached_property
    def by_seed(self) -> BySeed:
        return seed_means(self.selected, self.columns)

    @cached_property
    def mean(self) -> Estimate | None:
        return estimate(self.by_seed)

    @property
    def hardest_first(self) -> list[str]:
        """The columns that have a result."""
        means = {column: cell.mean for column, cell in self.cells.items() if cell}
        return sorted(means, key=means.__getitem__)


@dataclass(frozen=True, eq=False)
class Study:
    """What fits in one table: the same images, dealt into sources and targets in the same way."""

    name: str
    rows: list[Row]
    chosen_baseline: str | None
    chosen_focus: str | None

    @property
    def columns(self) -> list[str]:
        return self.rows[0].columns

    @property
    def holds_out(self) -> bool:
        return bool(self.rows[0].results[0].target)

    @property
    def scored_on(self) -> str:
        return "held-out" if self.holds_out else "source-validation"

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys(row.run for row in self.rows))

    @property
    def is_partial(self) -> bool:
        return any(len(row.by_seed) < row.planned_seeds for row in self.rows)

    @cached_property
    def baseline(self) -> Row:
        return _named(self.rows, self.chosen_baseline) or min(
            self.rows, key=lambda row: (row.adapts, row.is_oracle, method_names(row.method) != ["erm"])
        )

    def is_rival(self, row: Row) -> bool:
        """A row that saw more of the target than the others did is never ranked with them."""
        return not row.adapts and row.is_oracle == self.baseline.is_oracle

    @cached_property
    def ranked(self) -> list[Row]:
        """The rivals from best to worst, then the others as the experiment lists them."""
        rivals = sorted(filter(self.is_rival, self.rows), key=lambda row: -row.mean.mean if row.mean else 1)
        return rivals + [row for row in self.rows if not self.is_rival(row)]

    @cached_property
    def focus(self) -> Row:
        """The row that the detailed figures set beside the baseline."""
        return _named(self.trained, self.chosen_focus) or min(
            self.trained,
            key=lambda row: (not row.selected, "ssel" not in method_names(row.method), row is self.baseline),
        )

    @property
    def trained(self) -> list[Row]:
        return [row for row in self.ranked if not row.is_readout]

    @cached_property
    def differences(self) -> dict[Row, Difference]:
        return self.against(self.baseline)

    def against(self, reference: Row) -> dict[Row, Difference]:
        rivals = [
            row for row in self.ranked if self.holds_out and self.is_rival(row) and row is not reference
        ]
        found = {row: own for row in rivals if (own := paired(row.by_seed, reference.by_seed))}
        return dict(zip(found, corrected(list(found.values())), strict=True))


def _named(rows: Sequence[Row], name: str | None) -> Row | None:
    return next((row for row in rows if name in (row.label, row.method)), None)


def name_runs(grids: Sequence[Grid]) -> list[Run]:
    """By the shortest names that tell them apart."""
    paths = [str(grid.folder.path).split("/") for grid in grids]
    endings = (["/".join(own[-count:]) for own in paths] for count in range(1, max(map(len, paths)) + 1))
    names = next(own for own in ([grid.run.name for grid in grids], *endings) if len(set(own)) == len(grids))
    return list(map(Run, names, grids))


def find_studies(runs: Sequence[Run], baseline: str | None = None, focus: str | None = None) -> list[Study]:
    results = []
    for run in runs:
        trials = {trial.id: trial for trial in run.grid.trials()}
        results += [Result(run, trials[values["trial"]], values) for values in result_rows(run.grid)]
    tables = list(grouped(results, _setup).values())
    names = [own[0].values["dataset"] for own in tables]
    studies = []
    for name, own in zip(names, tables, strict=True):
        whose = ", ".join(dict.fromkeys(result.run.name for result in own))
        studies.append(Study(name + f" ({whose})" * (names.count(name) > 1), _rows(own), baseline, focus))
    rows = [row for study in studies for row in study.rows]
    for option, name, allowed in [
        ("--baseline", baseline, rows),
        ("--focus", focus, [row for row in rows if not row.is_readout]),
    ]:
        if name and not _named(allowed, name):
            raise unknown(f"row in {option}", name, {row.label for row in allowed})
    if (chosen := _named(rows, baseline)) and chosen.adapts:
        raise InputError(f"{baseline} trains on the target's images, so it cannot be the baseline.")
    return studies


def _setup(result: Result) -> Hashable:
    run, dataset = result.run.grid.run, result.values["dataset"]
    images = frozenset((name, domain.fingerprint) for name, domain in run.datasets[dataset].items())
    return dataset, images, frozenset(run.experiment.get("sources", ["rest"])), bool(result.target)


def _rows(results: list[Result]) -> list[Row]:
    columns = list(dict.fromkeys(result.column for result in results))
    names_run = len({result.run for result in results}) > 1
    groups = grouped(results, lambda own: f"{own.run.name}: " * names_run + own.values["method"])
    return sorted((Row(label, own, columns) for label, own in groups.items()), key=attrgetter("adapts"))
