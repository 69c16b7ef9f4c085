"""The rows of `results.csv` and `summary.csv`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from statistics import fmean
from typing import Any

from orchestrator.data.summary import differences
from orchestrator.report.intervals import estimate
from orchestrator.state.grid import Grid, TrialState
from orchestrator.state.records import MEAN, write_rows
from orchestrator.state.selection import RULE_NAMES, best_inner_epoch

ADAPTATION_NOTE = "* Adaptation: trained on the target's images, without labels. Not ranked with the others."
SUMMARY_COLUMNS = (
    "dataset",
    "target",
    "method",
    "mean",
    "stderr",
    "n",
    "benchmark",
    "adaptation",
    "selection",
)


def result_rows(grid: Grid) -> list[dict[str, Any]]:
    return [
        row
        for trial in grid.trials()
        for target in trial.bracket.scored_on or [""]
        for row in _with_readouts(_result(grid, trial, target), trial)
    ]


def selection_note(grid: Grid) -> str:
    usual = grid.run.experiment.get("train", {}).get("select_by", "accuracy")
    metrics = [
        *dict.fromkeys(own.trials[0].params.get("train.select_by", usual) for own in grid.run.brackets)
    ]
    by = f", by {' or '.join(metrics).replace('_', ' ')}" * (metrics != ["accuracy"])
    by += ", as the row's train.select_by says" * (len(metrics) > 1)
    return f"Selected on {RULE_NAMES[grid.run.brackets[0].selection]}{by}."


def _with_readouts(row: dict[str, Any], trial: TrialState) -> Iterator[dict[str, Any]]:
    yield row
    for name, own in trial.record.readouts.items() if trial.record.is_finished else ():
        scores = {"val_acc": own.val_acc, "test_acc": own.test_acc.get(row["target"])}
        yield row | scores | {"method": f"{row['method']} [vote {name}]"}


def _result(grid: Grid, trial: TrialState, target: str) -> dict[str, Any]:
    bracket, record = trial.bracket, trial.record
    score, domains = record.scores.get(target), grid.run.datasets[bracket.dataset]
    return {
        "trial": trial.id,
        "dataset": bracket.dataset,
        "sources": "+".join(bracket.sources),
        "target": target,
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
        "n_shared": bracket.shared.get(target, domains[target].shared) if target else None,
        "n_unreadable": sum(len(domain.unreadable) for domain in domains.values()),
        "error": trial.error,
        "at_chance": record.is_at_chance,
        "column": bracket.column(target),
        "adaptation": bracket.adaptation,
        "selection": bracket.selection,
        "selection_score": _selection_score(trial),
    }


def _selection_score(trial: TrialState) -> float | None:
    if trial.inner:
        is_known = all(own.verdict.status == "finished" for own in trial.inner)
        return best_inner_epoch(trial.planned, [own.record for own in trial.inner])[0] if is_known else None
    return trial.record.oracle_score if trial.bracket.selection == "oracle" else trial.record.score


def benchmark_status(grid: Grid, dataset: str) -> str | None:
    if benchmark := grid.run.benchmarks.get(dataset):
        return "modified" if differences(benchmark, grid.run.datasets[dataset]) else "published"
    return None


def summary_rows(grid: Grid) -> list[dict[str, Any]]:
    """Mean and standard error over the seeds' selected trials."""
    # dataset -> table row -> target -> seed -> accuracy
    cells: dict[str, dict[str, dict[str, dict[int, float]]]] = defaultdict(lambda: defaultdict(dict))
    targets: dict[str, dict[str, None]] = defaultdict(dict)
    marks: dict[str, dict[str, Any]] = {}
    # Adaptations come last, since they are not ranked with the others.
    for row in sorted(filter(itemgetter("target"), result_rows(grid)), key=itemgetter("adaptation")):
        targets[row["dataset"]][row["column"]] = None
        marks[row["method"]] = {key: row[key] for key in ("adaptation", "selection")}
        by_seed = cells[row["dataset"]][row["method"]].setdefault(row["column"], {})
        if row["selected"]:
            by_seed[row["seed"]] = row["test_acc"]

    rows = []
    for dataset, by_method in cells.items():
        status = benchmark_status(grid, dataset)
        for method, found in by_method.items():
            by_target = {target: found.get(target, {}) for target in targets[dataset]}
            # Only a seed with every domain has an average, or a missing hard domain would raise it.
            complete = set.intersection(*map(set, by_target.values()))
            averages = {seed: fmean(cell[seed] for cell in by_target.values()) for seed in sorted(complete)}
            for target, by_seed in (by_target | {MEAN: averages}).items():
                own = estimate(by_seed)
                keys = {"dataset": dataset, "target": target, "method": method}
                figures = vars(own) if own else {"mean": None, "stderr": None, "n": 0}
                rows.append(keys | figures | {"benchmark": status} | marks[method])
    return rows


def write_results(grid: Grid) -> None:
    write_rows(grid.folder.path / "results.csv", result_rows(grid))
    write_rows(grid.folder.path / "summary.csv", summary_rows(grid), SUMMARY_COLUMNS)
