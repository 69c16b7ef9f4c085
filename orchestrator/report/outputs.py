"""A finished trial's stored logits, and the metrics that follow from them."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from orchestrator.report.study import Measure, Result, Study
from orchestrator.storage import as_file, each
from ssel.files import check_format
from ssel.metrics import METRICS

READS_FORMAT = 1
METRIC_TITLES = {name: name.replace("_", " ").capitalize() for name in METRICS} | {"auroc": "AUROC"}

Scores = dict[Result, dict[str, float]]  # by metric


@dataclass(frozen=True)
class Outputs:
    """Each domain in the order of its images' hashes."""

    classes: list[str]
    labels: np.ndarray  # [n]
    logits: np.ndarray  # [n, C]
    head_logits: np.ndarray  # [n, N, C]
    keys: np.ndarray  # [n]
    starts: Sequence[int] = ()  # of each domain after the first

    def score(self, metric: str) -> float:
        """Every domain counts the same, as in `val_acc`."""
        return fmean(
            map(METRICS[metric], np.split(self.logits, self.starts), np.split(self.labels, self.starts))
        )


def read_outputs(result: Result) -> Outputs | None:
    """On its target, or else on source validation. None if they are missing, damaged or not finite."""
    if result.is_readout or not (path := result.folder.outputs).is_file():
        return None
    sources = result.trial.bracket.sources
    parts = [f"test/{result.target}"] if result.target else [f"val/{name}" for name in sources]
    try:
        with safe_open(os.fspath(as_file("outputs", path)), "numpy") as file:
            described = file.metadata()
            check_format(path, json.loads(described["format"]), READS_FORMAT)
            arrays = [
                [file.get_tensor(f"{part}/{name}") for part in parts]
                for name in ("labels", "logits", "head_logits", "keys")
            ]
    except SafetensorError:
        return None
    labels, logits, head_logits, keys = map(np.concatenate, arrays)
    starts = [*accumulate(map(len, arrays[0][:-1]))]
    outputs = Outputs(json.loads(described["classes"]), labels, logits, head_logits, keys, starts)
    return outputs if np.isfinite(outputs.logits).all() else None


def finished_results(study: Study) -> list[Result]:
    return [own for row in study.trained for own in row.results if own.trial.record.is_finished]


def score_results(study: Study) -> Scores:
    def score(result: Result) -> dict[str, float]:
        own = read_outputs(result)
        return {name: own.score(name) for name in METRICS} if own else {}

    results = finished_results(study)
    scores = each(score, results, study.runs[0].grid.folder.path)
    return {result: own for result, own in zip(results, scores, strict=True) if own}


def measure_of(scores: Scores, metric: str) -> Measure:
    return lambda result: scores.get(result, {}).get(metric)


NAMING_COLUMNS = ("trial", "dataset", "target", "column", "method", "seed", "params", "selected", "selection")
METRIC_COLUMNS: Sequence[str] = ("run", *NAMING_COLUMNS, "adaptation", *METRICS)


def metric_rows(scores: Scores) -> list[dict[str, Any]]:
    """The rows of `metrics.csv`."""
    rows = (result.values | {"run": result.run.name} | own for result, own in scores.items())
    return [{column: row[column] for column in METRIC_COLUMNS} for row in rows]
