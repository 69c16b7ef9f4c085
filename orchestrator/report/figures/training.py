"""How the trials learnt, where ASHA cut, and whether source validation foretold the result."""

from typing import Any

from matplotlib.collections import LineCollection

from orchestrator.grouping import grouped
from orchestrator.report.figures.canvas import (
    INK,
    MUTED,
    Exhibit,
    by_fold,
    chart,
    colour,
    count_along_x,
    legend,
    panel,
    row_colours,
)
from orchestrator.report.study import Study


def learning_curves(study: Study) -> Exhibit:
    colours, charts = row_colours(study), []
    row_of = {own: row for row in colours for own in row.results if own.trial.record.val_curve}
    for fold, results in by_fold(list(row_of)).items():
        axes = panel(fold, "Epoch", "Source validation (%)")
        for (row, is_pruned), own in grouped(
            results, lambda own: (row_of[own], own.trial.verdict.status == "pruned")
        ).items():
            curves = [[(n, 100 * y) for n, y in enumerate(one.trial.record.val_curve, 1)] for one in own]
            look: dict[str, Any] = {"color": colours[row], "alpha": 0.45 if is_pruned else 0.7}
            axes.add_collection(LineCollection(curves, linewidth=0.6 if is_pruned else 1.1, **look))
            ends = zip(*(curve[-1] for curve in curves), strict=True)
            axes.plot(*ends, "x" if is_pruned else ".", **look)
        for epoch in {rung.epoch for own in results for rung in own.trial.bracket.rungs}:
            axes.axvline(epoch, color=INK, linestyle=":", linewidth=0.8)
        count_along_x(axes)
        legend(axes, {str(row_of[own]): colours[row_of[own]] for own in results})
        charts.append(chart(axes, study, "learning curves", fold))
    cuts = " Dotted lines are ASHA's cuts, and a cross ends a pruned trial."
    has_cuts = any(own.trial.bracket.rungs for own in row_of)
    return Exhibit("Learning curves", "A line for each trial." + cuts * has_cuts, charts)


def validation_against_held_out(study: Study) -> Exhibit:
    scored = [own for row in study.trained if study.is_rival(row) for own in row.results if own.target]
    by_column = grouped((own for own in scored if own.accuracy is not None), lambda own: own.column)
    charts = []
    if by_column:
        axes = panel(x="Source validation (%)", y="Held-out accuracy (%)", inches=(3.6, 2.8))
        for number, results in enumerate(by_column.values()):
            xs, ys = ([100 * own.values[key] for own in results] for key in ("val_acc", "test_acc"))
            axes.plot(xs, ys, "o", color=colour(number), alpha=0.7, markeredgewidth=0)
        axes.autoscale_view()
        axes.autoscale(False)
        axes.plot([0, 100], [0, 100], color=MUTED, linestyle="--", linewidth=0.8)
        legend(axes, {name: colour(n) for n, name in enumerate(by_column)}, beside=True)
        charts.append(chart(axes, study, "validation against held out"))
    caption = (
        "A dot for each finished trial. Selection can help only where a domain's dots rise to the right. "
        "On the dashed line, if it is in view, the new domain costs nothing."
    )
    return Exhibit("Source validation against held-out accuracy", caption, charts)
