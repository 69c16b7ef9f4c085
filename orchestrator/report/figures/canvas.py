"""What the figures share: their look, their colours, and the way they become files."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.report.study import Result, Row, Study
from orchestrator.wording import printable, shortened, slug

INK, MUTED, FAINT = "#1c2430", "#667085", "#e4e7ec"
PALETTE = (
    *("#2563c9", "#e07b00", "#12936a", "#c73a5b", "#8250c4"),
    *("#20a8c4", "#8c6239", "#d977c0", "#8f9a1e", "#30363f"),
)
MOST_ROWS = 8  # more colours cannot be told apart
MOST_PANELS = 6
PANEL_INCHES = (2.75, 2.1)

STYLE: dict[str, Any] = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica Neue", "Arial"],
    "text.parse_math": False,  # a name with $ in it stays text
    "svg.fonttype": "none",
    "svg.hashsalt": "ssel",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.color": INK,
    "axes.edgecolor": "#b6bdc9",
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
}


@dataclass(frozen=True)
class Chart:
    name: str  # of its file
    description: str
    figure: Figure

    def as_file(self, kind: str) -> bytes:
        undated = {"Date" if kind == "svg" else "CreationDate": None}
        # Asking for "tight" instead would draw the figure twice.
        box = self.figure.get_tightbbox().padded(0.08)
        self.figure.savefig(file := io.BytesIO(), format=kind, bbox_inches=box, metadata=undated)
        return file.getvalue()


@dataclass(frozen=True)
class Exhibit:
    title: str
    caption: str
    charts: list[Chart]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # An SVG's text is set by the viewer, which has fonts for other scripts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panel(title: str = "", x: str = "", y: str = "", inches: tuple[float, float] = PANEL_INCHES) -> Axes:
    axes = Figure(figsize=inches).add_subplot()
    axes.set(title=shortened(title, 44), xlabel=printable(x), ylabel=printable(y))
    axes.locator_params(nbins=5)
    return axes


def chart(axes: Axes, study: Study, kind: str, about: str = "") -> Chart:
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    parts = [slug(study.name), kind.replace(" ", "_"), *[slug(about)] * bool(about)]
    return Chart("-".join(parts), ", ".join(filter(None, [study.name, kind, about])), figure)


def count_along_x(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def name_along_y(axes: Axes, names: Sequence[str]) -> None:
    """From the top down."""
    axes.set_yticks(range(len(names)), [shortened(name) for name in names], color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")


def list_inches(count: int, width: float = 3.0) -> tuple[float, float]:
    return width, 0.5 + 0.3 * count


def legend(axes: Axes, colours: Mapping[str, str], *, beside: bool = False, gap_points: float = 30) -> None:
    labels = [shortened(name) for name in colours]
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    if beside:
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    elif labels:
        drop = gap_points * axes.figure.dpi / 72 / axes.bbox.height
        columns = max(1, int(axes.bbox.width / axes.figure.dpi * 19 / (5 + max(map(len, labels)))))
        axes.legend(
            handles, labels, loc="upper center", bbox_to_anchor=(0.5, -drop), ncols=columns, borderaxespad=0
        )


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


def row_colours(study: Study) -> dict[Row, str]:
    """The baseline, the focus and the best of the others."""
    others = [row for row in dict.fromkeys([study.focus, *study.trained]) if row is not study.baseline]
    if study.baseline.is_readout or not others:
        return dict(zip(study.trained[:MOST_ROWS], PALETTE, strict=False))
    return {study.baseline: MUTED} | dict(zip(others[: MOST_ROWS - 1], PALETTE, strict=False))


def by_fold(results: Sequence[Result]) -> dict[str, list[Result]]:
    """One result for each training, under a title for what it learnt from."""
    folds: dict[str, dict[tuple[str, str], Result]] = {}
    for result in results:
        bracket = result.trial.bracket
        title = f"from {bracket.sources[0]}" if bracket.names_source else bracket.target or "all domains"
        folds.setdefault(title, {})[result.run.name, result.trial.id] = result
    return {title: list(own.values()) for title, own in list(folds.items())[:MOST_PANELS]}
