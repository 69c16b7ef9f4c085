"""The metrics side by side: a radar chart of their means, and a scatter matrix of the trials."""

from contextlib import suppress
from itertools import permutations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

from orchestrator.report.figures.canvas import (
    FAINT,
    INK,
    MUTED,
    Chart,
    Exhibit,
    chart,
    legend,
    panel,
    row_colours,
)
from orchestrator.report.intervals import estimate
from orchestrator.report.outputs import METRIC_TITLES, Scores, measure_of
from orchestrator.report.study import Study, seed_means

PLOTTED = ("accuracy", "precision", "recall", "specificity", "f1", "auroc")
TITLES = [METRIC_TITLES[name] for name in PLOTTED]
FEWEST_POINTS = 4
MARGIN = 0.12  # of a cell of the matrix


def metric_plots(study: Study, scores: Scores) -> Exhibit:
    radar, matrix = _radar(study, scores), _matrix(study, scores)
    caption = "The radar chart shows each row's means. " * bool(radar) + bool(matrix) * (
        "In the matrix a dot is a finished trial, and each metric "
        "runs over the range that its label gives. Below the diagonal are each row's regression lines, "
        "above it the density of all trials, and on it their histogram."
    )
    return Exhibit("How the metrics relate", caption.strip(), [*filter(None, [radar, matrix])])


def _radar(study: Study, scores: Scores) -> Chart | None:
    colours, shapes = row_colours(study), {}
    for row in colours:
        means = [
            estimate(seed_means(row.selected, study.columns, measure_of(scores, own))) for own in PLOTTED
        ]
        if all(means):
            shapes[row] = [100 * own.mean for own in means if own]
    if not shapes:
        return None
    axes = Figure(figsize=(3, 3)).add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles = np.linspace(0, 2 * np.pi, len(PLOTTED) + 1)
    for row, values in shapes.items():
        axes.plot(angles, [*values, values[0]], "o-", color=colours[row], markersize=3, linewidth=1.2)
    lowest = max(0, 20 * ((min(map(min, shapes.values())) - 5) // 20))
    axes.set(ylim=(lowest, 100), yticks=[(lowest + 100) / 2, 100], rlabel_position=30)
    axes.set_xticks(angles[:-1], TITLES, color=INK)
    axes.tick_params(axis="x", pad=15)
    legend(axes, {str(row): colours[row] for row in shapes})
    return chart(axes, study, "metric radar")


def _matrix(study: Study, scores: Scores) -> Chart | None:
    """All cells share one Axes, which draws many times faster than 36 would."""
    colours, size = row_colours(study), len(PLOTTED)
    found = {
        row: [[scores[own][name] for name in PLOTTED] for own in row.results if own in scores]
        for row in colours
    }
    values = {row: 100 * np.array(own) for row, own in found.items() if own}
    if sum(map(len, values.values())) < FEWEST_POINTS:
        return None
    together = np.concatenate(list(values.values()))
    low, high = together.min(axis=0), together.max(axis=0)
    placed = {
        row: MARGIN + (1 - 2 * MARGIN) * (own - low) / (high - low).clip(min=1e-9)
        for row, own in values.items()
    }
    together = np.concatenate(list(placed.values()))

    axes, cells = panel(inches=(5.6, 5.4)), list(permutations(range(size), 2))
    for row, own in placed.items():
        dots = np.concatenate([_in_cell(own[:, x], own[:, y], x, y) for x, y in cells], axis=1)
        axes.plot(*dots, "o", color=colours[row], markersize=2.2, markeredgewidth=0, alpha=0.65)
        for x, y in cells:
            if x < y and len(own) > 2 and np.ptp(own[:, x]) > 1e-6:
                fitted, ends = (
                    np.polynomial.Polynomial.fit(own[:, x], own[:, y], 1),
                    np.sort(own[:, x])[[0, -1]],
                )
                axes.plot(*_in_cell(ends, fitted(ends).clip(0, 1), x, y), color=colours[row], linewidth=0.9)
    for x, y in cells:
        if x > y:
            _density(axes, together[:, [x, y]].T, x, y)
    for x in range(size):
        counts, edges = np.histogram(together[:, x], 10, (MARGIN, 1 - MARGIN))
        edges, tops = x + edges, size - 1 - x + 0.85 * counts / max(counts.max(), 1)
        axes.stairs(tops, edges, baseline=size - 1 - x, fill=True, color="#c5ccd8")

    labels = [
        f"{title}\n{start:.0f} to {end:.0f}" for title, start, end in zip(TITLES, low, high, strict=True)
    ]
    axes.set_xticks(np.arange(size) + 0.5, labels)
    axes.set_yticks(np.arange(size) + 0.5, labels[::-1])
    axes.hlines(range(1, size + 1), 0, size, FAINT, linewidth=0.8)
    axes.vlines(range(1, size + 1), 0, size, FAINT, linewidth=0.8)
    axes.set(xlim=(0, size), ylim=(0, size))
    axes.grid(False)
    legend(axes, {str(row): colours[row] for row in placed})
    return chart(axes, study, "metric matrix")


def _in_cell(xs: np.ndarray, ys: np.ndarray, column: int, line: int) -> np.ndarray:
    return np.array([column + xs, len(PLOTTED) - 1 - line + ys])


def _density(axes: Axes, points: np.ndarray, column: int, line: int) -> None:
    grid = np.mgrid[0:1:30j, 0:1:30j]
    # Points on one straight line have no density.
    with suppress(np.linalg.LinAlgError):
        heights = gaussian_kde(points)(grid.reshape(2, -1)).reshape(grid.shape[1:])
        if heights.max() > 1e-6 and abs(np.corrcoef(points)[0, 1]) < 0.999:
            levels = heights.max() * np.array([0.2, 0.6])
            axes.contour(
                *_in_cell(grid[0], grid[1], column, line), heights, levels, colors=MUTED, linewidths=0.5
            )
