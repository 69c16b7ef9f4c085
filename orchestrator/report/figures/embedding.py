"""t-SNE of the logits, for the baseline beside the method in focus."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from orchestrator.report.figures.canvas import PALETTE, Chart, chart, legend
from orchestrator.report.outputs import Outputs
from orchestrator.report.study import Row, Study
from orchestrator.wording import shortened

FEWEST_IMAGES, MOST_IMAGES = 10, 300
PERPLEXITY = 30
ITERATIONS = 400  # a few hundred points have settled by then


def embedding(study: Study, column: str, outputs: Mapping[Row, Outputs]) -> Chart | None:
    first = next(iter(outputs.values()))
    sizes = np.bincount(first.labels[first.labels >= 0])
    classes = np.sort(np.argsort(-sizes, kind="stable")[: min(len(PALETTE), np.count_nonzero(sizes))])
    held = (own.keys[np.isin(own.labels, classes)] for own in outputs.values())
    keys = reduce(np.intersect1d, held, first.keys)[:MOST_IMAGES]
    if len(keys) < FEWEST_IMAGES:
        return None
    panels = Figure(figsize=(2.7 * len(outputs), 2.5)).subplots(1, len(outputs), squeeze=False)[0]
    for axes, (row, own) in zip(panels, outputs.items(), strict=True):
        places = np.intersect1d(own.keys, keys, return_indices=True)[1]
        points = _embed(own.logits[places])
        for label, tint in zip(classes, PALETTE, strict=False):
            mine = points[own.labels[places] == label]
            axes.plot(*mine.T, "o", color=tint, markersize=3.2, markeredgewidth=0, alpha=0.85)
        axes.set(title=f"t-SNE: {shortened(str(row), 24)}", xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    legend(
        panels[-1], {first.classes[n]: tint for n, tint in zip(classes, PALETTE, strict=False)}, beside=True
    )
    return chart(panels[0], study, "tsne", column)


def _embed(logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] < 2 or not np.ptp(logits, axis=0).any():
        return np.zeros((len(logits), 2))
    tsne = TSNE(perplexity=min(PERPLEXITY, len(logits) / 3), init="pca", random_state=0, max_iter=ITERATIONS)
    # On so few points, more threads only wait for each other.
    with threadpool_limits(1):
        return tsne.fit_transform(logits)
