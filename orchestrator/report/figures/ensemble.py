"""SSEL's heads: their weights over time, what the vote adds, and how many to have."""

import re
from collections import Counter

import numpy as np
from matplotlib.collections import LineCollection

from orchestrator.grouping import grouped
from orchestrator.report.candidates import head_count, yardstick
from orchestrator.report.figures.canvas import (
    INK,
    MOST_ROWS,
    Chart,
    Exhibit,
    by_fold,
    chart,
    colour,
    count_along_x,
    legend,
    list_inches,
    name_along_y,
    panel,
)
from orchestrator.report.intervals import Estimate, estimate
from orchestrator.report.outputs import read_outputs
from orchestrator.report.study import Result, Study, seed_means
from orchestrator.state.records import read_numbers
from ssel.metrics import accuracy


def _heads(result: Result) -> int:
    return head_count(result.run.grid.run, result.trial.bracket, result.trial.planned)


def _usual_ensembles(results: list[Result]) -> list[Result]:
    """Weights of ensembles of different sizes cannot share a plot, so this keeps the commonest size."""
    begun = [own for own in results if _heads(own) > 1 and own.trial.record.val_curve]
    begun = [own for own in begun if own.trial.verdict.selected] or begun
    sizes = Counter(map(_heads, begun))
    return [own for own in begun if _heads(own) == max(sizes, key=sizes.__getitem__)]


def _head_colours(heads: int) -> dict[str, str]:
    return {f"head {head + 1}": colour(head) for head in range(min(heads, MOST_ROWS))}


def weight_trajectories(study: Study) -> list[Exhibit]:
    folds = {fold: _usual_ensembles(own) for fold, own in by_fold(study.focus.results).items()}
    which = f"A line for each head and seed of {study.focus}, at its most often selected head count."
    meanings = {
        "loss": "A head with a high loss gets more of the gradient.",
        "vote": "Each head's share of the prediction, set after every epoch.",
    }
    return [
        Exhibit(
            f"{kind.capitalize()} weights",
            f"{meaning} {which}",
            [drawn for fold, own in folds.items() if (drawn := _trajectories(study, kind, fold, own))],
        )
        for kind, meaning in meanings.items()
    ]


def _trajectories(study: Study, kind: str, fold: str, results: list[Result]) -> Chart | None:
    lines, colours, dashes = [], [], []
    for result in results:
        if not (history := read_numbers(result.folder.history)):
            continue
        rows = (kind == "loss" and read_numbers(result.folder.trace)) or history
        for head in range(_heads(result)):
            weight = f"{kind}_weight_{head + 1}"
            lines.append([(row["step"] / history[0]["step"], row[weight]) for row in rows])
            colours.append(colour(head))
            # Heads with the same loss have nearly the same weight, and would hide each other.
            dashes.append("-" if head < 2 else (2 * (head // 2), (2, 4)))
    if not lines:
        return None
    axes = panel(fold, "Epoch", f"{kind.capitalize()} weight")
    axes.add_collection(
        LineCollection(
            lines, colors=colours, linestyles=dashes, linewidth=1, alpha=max(len(results) ** -0.5, 0.3)
        )
    )
    last_epochs, last_weights = np.transpose([line[-1] for line in lines])
    axes.scatter(last_epochs, last_weights, c=colours, s=6)
    axes.set_ylim(0, 1)
    count_along_x(axes)
    legend(axes, _head_colours(_heads(results[0])))
    return chart(axes, study, f"{kind} weights", fold)


def heads_against_vote(study: Study) -> Exhibit:
    gaps = {}  # by column: [seeds, heads]
    for column, results in grouped(study.focus.selected, lambda own: own.column).items():
        if found := list(filter(None, map(read_outputs, _usual_ensembles(results)))):
            gaps[column] = 100 * np.array(
                [
                    (own.head_logits.argmax(axis=2) == own.labels[:, None]).mean(axis=0)
                    - accuracy(own.logits, own.labels)
                    for own in found
                ]
            )
    charts = []
    if gaps:
        heads = max(own.shape[1] for own in gaps.values())
        axes = panel(x="Points above the vote", inches=list_inches(len(gaps) + 2))
        axes.axvline(0, color=INK, linewidth=0.9)
        for place, by_seed in enumerate(gaps.values()):
            for head, values in enumerate(by_seed.T):
                if gap := estimate(dict(enumerate(values.tolist()))):
                    y = place + 0.6 * ((head + 0.5) / heads - 0.5)
                    axes.errorbar(gap.mean, y, xerr=gap.stderr, fmt="o", color=colour(head), linewidth=1)
        name_along_y(axes, list(gaps))
        legend(axes, _head_colours(heads))
        charts.append(chart(axes, study, "heads against the vote"))
    caption = (
        f"Each head's {study.scored_on} accuracy less the vote's, for {study.focus}: mean and standard "
        "error. The vote helps where every head is left of the line."
    )
    return Exhibit("Each head against the vote", caption, charts)


def accuracy_by_head_count(study: Study) -> Exhibit:
    measure, title, caveat = yardstick(study)
    # Rows of an ablation that differ only in the head count make one line.
    family = {
        own: re.sub(r" \(ssel\.heads=\d+\)|ssel\.heads=\d+, |, ssel\.heads=\d+", "", str(row))
        for row in study.trained
        for own in row.results
        if _heads(own)
    }
    lines: dict[str, dict[int, Estimate]] = {}
    for name, results in grouped(family, family.__getitem__).items():
        sizes = sorted(grouped(results, _heads).items())
        means = {
            heads: mean for heads, own in sizes if (mean := estimate(seed_means(own, study.columns, measure)))
        }
        if len(means) > 1 and len(lines) < MOST_ROWS:
            lines[name] = means
    charts = []
    if lines:
        axes = panel(x="Heads", y=title, inches=(3.2, 2.5))
        for number, means in enumerate(lines.values()):
            errors = [np.nan if own.stderr is None else 100 * own.stderr for own in means.values()]
            heights = [100 * own.mean for own in means.values()]
            axes.errorbar(list(means), heights, errors, fmt="o-", color=colour(number), elinewidth=1)
        count_along_x(axes)
        legend(axes, {name: colour(number) for number, name in enumerate(lines)})
        charts.append(chart(axes, study, "head count"))
    return Exhibit("Accuracy by head count", f"Mean and standard error over seeds. {caveat}", charts)
