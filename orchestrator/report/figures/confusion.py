"""Which classes are taken for which."""

from collections.abc import Sequence

import numpy as np

from orchestrator.report.figures.canvas import INK, Chart, chart, panel
from orchestrator.report.outputs import Outputs
from orchestrator.report.study import Row, Study
from orchestrator.wording import shortened

MOST_CLASSES = 12
LEAST_LABELLED = 5  # per cent


def confusion_counts(seeds: Sequence[Outputs]) -> np.ndarray:
    """[C + 1, C]. The last row holds the images of classes that no source has."""
    counts = np.zeros((len(seeds[0].classes) + 1, len(seeds[0].classes)), int)
    for own in seeds:
        np.add.at(counts, (own.labels, own.logits.argmax(axis=1)), 1)
    return counts


def most_confused(counts: np.ndarray) -> list[int]:
    errors = counts[:-1] - np.diag(counts.diagonal())
    return sorted(np.argsort(-errors.sum(axis=0) - errors.sum(axis=1), kind="stable")[:MOST_CLASSES].tolist())


def confusion(study: Study, column: str, row: Row, seeds: Sequence[Outputs], classes: list[int]) -> Chart:
    counts, names = confusion_counts(seeds), [shortened(seeds[0].classes[own], 16) for own in classes]
    has_unseen, has_others = bool(counts[-1].any()), len(classes) < counts.shape[1]
    counts = counts[classes + [-1] * has_unseen]
    others = [np.delete(counts, classes, axis=1).sum(axis=1)] * has_others
    shares = (
        100 * np.column_stack([counts[:, classes], *others]) / counts.sum(axis=1, keepdims=True).clip(min=1)
    )

    side = max(1.9, 0.29 * len(shares))
    axes = panel(str(row), "Predicted", "Actual", (side, side))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=100)
    for y, x in np.argwhere(shares >= LEAST_LABELLED):
        ink = "white" if shares[y, x] > 55 else INK
        text = f"{shares[y, x]:.0f}"
        axes.text(x + 0.5, y + 0.5, text, color=ink, size=7, ha="center", va="center", in_layout=False)
    predicted, actual = names + ["(others)"] * has_others, names + ["(no source)"] * has_unseen
    axes.set_xticks(
        np.arange(len(predicted)) + 0.5, predicted, rotation=45, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(np.arange(len(actual)) + 0.5, actual)
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return chart(axes, study, "confusion", f"{row.label}_{column}")
