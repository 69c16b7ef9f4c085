"""How much a result moves with the seed, against how much it moves with the setting."""

from statistics import fmean

import numpy as np
from matplotlib.axes import Axes

from orchestrator.grouping import grouped
from orchestrator.report.candidates import setting_of, yardstick
from orchestrator.report.figures.canvas import (
    MUTED,
    Exhibit,
    chart,
    list_inches,
    name_along_y,
    panel,
    row_colours,
)
from orchestrator.report.study import Row, Study, seed_means

MOST_SETTINGS = 24
FEWEST_FOR_A_BOX = 4

Boxes = dict[tuple[Row, str], list[float]]  # by row and name


def spread(study: Study) -> Exhibit:
    measure, title, caveat = yardstick(study)
    over_seeds: Boxes = {}
    over_settings: Boxes = {}
    for row in study.trained:
        settings = grouped(row.results, lambda own: own.values["params"]).values()
        found = [(own[0], seed_means(own, study.columns, measure)) for own in settings]
        scores = [
            (setting_of(first), [100 * own for own in means.values()]) for first, means in found if means
        ]
        over_seeds |= {(row, f"{row} {setting}".strip()): own for setting, own in scores}
        if len(scores) > 1:
            over_settings[row, str(row)] = [fmean(own) for _, own in scores]
    if len(over_seeds) > MOST_SETTINGS:
        kept = sorted(over_seeds, key=lambda key: -fmean(over_seeds[key]))[:MOST_SETTINGS]
        over_seeds = {key: own for key, own in over_seeds.items() if key in kept}
        caveat += f" The spread over seeds is shown for the {MOST_SETTINGS} best settings."
    kinds = {"seeds": over_seeds, "settings": over_settings}
    panels = {
        kind: _boxes(study, f"Over {kind}", title, boxes)
        for kind, boxes in kinds.items()
        if any(len(own) > 1 for own in boxes.values())
    }
    limits = [end for axes in panels.values() for end in axes.get_xlim()]
    for axes in panels.values():
        axes.set_xlim(min(limits), max(limits))
    caption = (
        "Over seeds, a dot is one seed of a setting. Over settings, it is one setting's mean. Where seeds "
        f"spread as widely as settings do, a search mostly picks noise. {caveat}"
    )
    charts = [chart(axes, study, f"spread over {kind}") for kind, axes in panels.items()]
    return Exhibit("Spread over seeds and over settings", caption, charts)


def _boxes(study: Study, heading: str, title: str, boxes: Boxes) -> Axes:
    axes, colours = panel(heading, title, inches=list_inches(len(boxes), 3.8)), row_colours(study)
    for place, ((row, _), values) in enumerate(boxes.items()):
        tint = colours.get(row, MUTED)
        axes.plot(values, [place] * len(values), "o-", color=tint, alpha=0.7, markersize=3.5, linewidth=0.7)
        if len(values) >= FEWEST_FOR_A_BOX:
            low, middle, high = np.percentile(values, [25, 50, 75])
            axes.barh(place, high - low, 0.55, low, color=tint, alpha=0.2)
            axes.plot([middle] * 2, [place - 0.27, place + 0.27], color=tint)
    axes.use_sticky_edges = False
    name_along_y(axes, [name for _, name in boxes])
    return axes
