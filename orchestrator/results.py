"""The rows of `results.csv` and `summary.csv`."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

from orchestrator.data.summary import differences
from orchestrator.grid import Grid, TrialState
from orchestrator.records import MEAN, write_rows


def result_rows(grid: Grid) -> list[dict[str, Any]]:
    return [row for trial in grid.trials() for row in _with_readouts(_result(grid, trial), trial)]


def _with_readouts(row: dict[str, Any], trial: TrialState) -> Iterator[dict[str, Any]]:
    yield row
    for name, own in trial.record.readouts.items() if trial.record.scores else ():
        scores = {"val_acc": own.val_acc, "test_acc": own.test_acc[trial.bracket.target]}
        yield row | scores | {"method": f"{row['method']} [vote {name}]"}


def _result(grid: Grid, trial: TrialState) -> dict[str, Any]:
    bracket, record = trial.bracket, trial.record
    score = record.scores.get(bracket.target)
    return {
        "trial": trial.id,
        "dataset": bracket.dataset,
        "sources": "+".join(bracket.sources),
        "target": bracket.target,
        "method": bracket.method,
        "seed": bracket.seed,
        "params": json.dumps(trial.planned.params, sort_keys=True),
        "status": trial.verdict.status,
        "epochs": len(record.val_curve),
        "selected": trial.verdict.selected,
        "val_acc": record.val_acc,
        "test_acc": score.test_acc if score else None,
        "n_test": score.n_test if score else None,
        "seconds": round(record.seconds, 2),
        "n_unseen_class": score.n_unseen_class if score else None,
        "n_shared": grid.run.datasets[bracket.dataset][bracket.target].shared,
        "n_unreadable": sum(len(domain.unreadable) for domain in grid.run.datasets[bracket.dataset].values()),
        "error": record.error,
        "at_chance": record.is_at_chance,
    }


def _benchmark_status(grid: Grid, dataset: str) -> str | None:
    if benchmark := grid.run.benchmarks.get(dataset):
        return "modified" if differences(benchmark, grid.run.datasets[dataset]) else "published"
    return None


def summary_rows(grid: Grid) -> list[dict[str, Any]]:
    """Mean and standard error over the seeds' selected trials."""
    # dataset -> table row -> target -> seed -> accuracy
    cells: dict[str, dict[str, dict[str, dict[int, float]]]] = defaultdict(lambda: defaultdict(dict))
    targets: dict[str, dict[str, None]] = defaultdict(dict)
    for row in result_rows(grid):
        targets[row["dataset"]][row["target"]] = None
        by_seed = cells[row["dataset"]][row["method"]].setdefault(row["target"], {})
        if row["selected"]:
            by_seed[row["seed"]] = row["test_acc"]

    rows = []
    for dataset, by_method in cells.items():
        status = _benchmark_status(grid, dataset)
        for method, found in by_method.items():
            by_target = {target: found.get(target, {}) for target in targets[dataset]}
            # Only a seed with every domain has an average, or a missing hard domain would raise it.
            complete = set.intersection(*map(set, by_target.values()))
            averages = {seed: fmean(cell[seed] for cell in by_target.values()) for seed in sorted(complete)}
            for target, by_seed in (by_target | {MEAN: averages}).items():
                values = list(by_seed.values())
                mean = fmean(values) if values else None
                stderr = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
                keys = {"dataset": dataset, "target": target, "method": method}
                rows.append(keys | {"mean": mean, "stderr": stderr, "n": len(values), "benchmark": status})
    return rows


def write_results(grid: Grid) -> None:
    write_rows(grid.folder.path / "results.csv", result_rows(grid))
    write_rows(grid.folder.path / "summary.csv", summary_rows(grid))
