"""Metrics from logits [n, C] and labels [n]. A label of -1 is a class that no source has: always wrong.

Those by class are averaged over the classes that the labels hold, each with the same weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CALIBRATION_BINS = 15


class Counts(NamedTuple):
    """For each class that the labels hold."""

    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


def _counts(logits: np.ndarray, labels: np.ndarray) -> Counts:
    classes = np.unique(labels)[:, None]
    is_actual, is_predicted = labels == classes, logits.argmax(axis=1) == classes
    return Counts((is_actual & is_predicted).sum(axis=1), is_actual.sum(axis=1), is_predicted.sum(axis=1))


def probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(logits.argmax(axis=1) == labels))


def recall(logits: np.ndarray, labels: np.ndarray) -> float:
    hits, actual, _ = _counts(logits, labels)
    return float(np.mean(hits / actual))


def precision(logits: np.ndarray, labels: np.ndarray) -> float:
    """A class that is never predicted counts as 0."""
    hits, _, predicted = _counts(logits, labels)
    return float(np.mean(hits / predicted.clip(min=1)))


def specificity(logits: np.ndarray, labels: np.ndarray) -> float:
    hits, actual, predicted = _counts(logits, labels)
    return float(np.mean(1 - (predicted - hits) / (len(labels) - actual).clip(min=1)))


def f1(logits: np.ndarray, labels: np.ndarray) -> float:
    hits, actual, predicted = _counts(logits, labels)
    return float(np.mean(2 * hits / (actual + predicted)))


def auroc(logits: np.ndarray, labels: np.ndarray) -> float:
    """Each class against the rest. With nothing to tell apart it is 0.5."""
    shares, areas = probabilities(logits), []
    for label in np.unique(labels[labels >= 0]):
        own, others = shares[labels == label, label], np.sort(shares[labels != label, label])
        if len(others):
            below = others.searchsorted(own, "left") + others.searchsorted(own, "right")
            areas.append(below.mean() / (2 * len(others)))
    return float(np.mean(areas)) if areas else 0.5


def calibration_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, in bins of equal width (Guo et al., 2017)."""
    confidence = probabilities(logits).max(axis=1)
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(int)
    gaps = np.bincount(bins, weights=confidence - (logits.argmax(axis=1) == labels))
    return float(np.abs(gaps).sum() / len(labels))


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": accuracy,
    "balanced_accuracy": recall,
    "precision": precision,
    "recall": recall,
    "specificity": specificity,
    "f1": f1,
    "auroc": auroc,
    "calibration_error": calibration_error,
}
LOWER_IS_BETTER = frozenset({"calibration_error"})
