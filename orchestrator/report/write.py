"""Writes the report's files."""

import hashlib
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from orchestrator.report.results import result_rows
from orchestrator.state.grid import Grid
from orchestrator.state.records import write_rows, write_text
from orchestrator.storage import Location
from orchestrator.versions import package_versions
from ssel.errors import InputError
from ssel.files import write_whole

if TYPE_CHECKING:
    from orchestrator.report.figures.canvas import Chart

PAGE = "report.html"
# What tells each of the report's files from a user's own of that name.
SIGNS = {
    PAGE: "· SSEL report</title>",
    "table.md": "accuracy in %**",
    "table.tex": r"% Needs \usepackage{booktabs}.",
    "metrics.csv": "run,trial,dataset,",
}
PDF_SIGN = '<meta name="figures" content="svg pdf">'


def write_report(
    grids: Sequence[Grid],
    out: Location,
    *,
    baseline: str | None = None,
    focus: str | None = None,
    thumbnails: bool = True,
    pdf: bool = False,
) -> None:
    if all(out != grid.folder.path for grid in grids):
        _refuse_to_overwrite(out)
    earlier = _read(out / PAGE)
    pdf = pdf or PDF_SIGN in earlier  # a paper may include them

    # These take seconds to import, which a run whose report is up to date does not pay.
    from orchestrator.report import markup
    from orchestrator.report.outputs import METRIC_COLUMNS, metric_rows, score_results
    from orchestrator.report.study import find_studies, name_runs

    runs = name_runs(grids)
    studies = find_studies(runs, baseline, focus)
    write_text(out / "table.md", markup.markdown_tables(studies))
    write_text(out / "table.tex", markup.latex_tables(studies))
    scores = [score_results(study) for study in studies]
    write_rows(out / "metrics.csv", [row for own in scores for row in metric_rows(own)], METRIC_COLUMNS)

    from orchestrator.report.figures.canvas import styled
    from orchestrator.report.provenance import provenance
    from orchestrator.report.sections import sections

    figures: dict[str, bytes] = {}

    def drawn(chart: "Chart") -> bytes:
        figures.update({f"{chart.name}.{kind}": chart.as_file(kind) for kind in ["svg", *["pdf"] * pdf]})
        return figures[f"{chart.name}.svg"]

    with styled():
        page = markup.page(
            parts=[sections(*own, with_thumbnails=thumbnails) for own in zip(studies, scores, strict=True)],
            runs=[provenance(run) for run in runs],
            drawn=drawn,
            stamp=_stamp(grids),
            pdf=pdf,
            written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        )
    _replace_figures(out, figures, earlier)
    write_text(out / PAGE, page)


def is_up_to_date(grid: Grid) -> bool:
    return _stamp([grid]) in _read(grid.folder.path / PAGE)


def _stamp(grids: Sequence[Grid]) -> str:
    shown = [package_versions(), *([grid.run.experiment, result_rows(grid)] for grid in grids)]
    return hashlib.sha256(json.dumps(shown, sort_keys=True, default=str).encode()).hexdigest()


def _read(file: Location) -> str:
    return file.read_bytes().decode(errors="replace") if file.is_file() else ""


def _refuse_to_overwrite(out: Location) -> None:
    for name, sign in SIGNS.items():
        if (text := _read(out / name)) and sign not in text:
            raise InputError(f"{out} holds a {name} that the report would overwrite. Use another --out.")


def _replace_figures(out: Location, figures: dict[str, bytes], earlier_page: str) -> None:
    """Only what the earlier page named is removed, since the folder may hold the user's figures too."""
    earlier = re.findall(r'title="figures/([\w-]+)\.svg"', earlier_page)
    kinds = ["svg", *["pdf"] * (PDF_SIGN in earlier_page)]
    for outdated in {f"{name}.{kind}" for name in earlier for kind in kinds} - figures.keys():
        (out / "figures" / outdated).unlink(missing_ok=True)
    for name, data in figures.items():
        write_whole(out / "figures" / name, data)
