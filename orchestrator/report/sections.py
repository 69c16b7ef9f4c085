"""Everything that the page shows about one study."""

from dataclasses import dataclass

from orchestrator.report.figures import ensemble, training
from orchestrator.report.figures.canvas import MOST_PANELS, Chart, Exhibit
from orchestrator.report.figures.confusion import confusion, confusion_counts, most_confused
from orchestrator.report.figures.differences import differences
from orchestrator.report.figures.embedding import embedding
from orchestrator.report.figures.metric_plots import metric_plots
from orchestrator.report.figures.spread import spread
from orchestrator.report.mistakes import Mistake, confident_mistakes
from orchestrator.report.outputs import Outputs, Scores, finished_results, read_outputs
from orchestrator.report.provenance import Compute, compute
from orchestrator.report.sheets import Sheet, accuracy_sheet, difference_sheet, metric_sheet
from orchestrator.report.study import Row, Study
from orchestrator.report.thumbnails import thumbnails
from orchestrator.report.verdict import Verdict, verdict


@dataclass(frozen=True)
class CloseUp:
    """One held-out domain."""

    column: str
    seed: int
    embedding: Chart | None
    confusions: list[Chart]
    mistakes: list[Mistake]


@dataclass(frozen=True)
class Sections:
    study: Study
    verdict: Verdict
    accuracy: Sheet
    differences: Sheet | None
    difference_chart: Chart | None
    ensemble: list[Exhibit]
    compute: Compute
    training: list[Exhibit]
    close_ups: list[CloseUp]
    thumbnails: dict[str, bytes]
    metrics: Sheet
    variation: list[Exhibit]
    unscored: int  # finished results whose logits cannot be read


def sections(study: Study, scores: Scores, *, with_thumbnails: bool) -> Sections:
    focus = study.focus
    close_ups = [own for column in focus.hardest_first[:MOST_PANELS] if (own := _close_up(study, column))]
    is_allowed = with_thumbnails and all(
        run.grid.run.experiment.get("thumbnails", True) for run in study.runs
    )
    keys = {mistake.key for own in close_ups for mistake in own.mistakes}
    return Sections(
        study=study,
        verdict=verdict(study),
        accuracy=accuracy_sheet(study, study.ranked),
        differences=difference_sheet(study),
        difference_chart=differences(study),
        ensemble=_drawn(
            *ensemble.weight_trajectories(study),
            ensemble.heads_against_vote(study),
            ensemble.accuracy_by_head_count(study),
        ),
        compute=compute(study),
        training=_drawn(training.learning_curves(study), training.validation_against_held_out(study)),
        close_ups=close_ups,
        thumbnails=thumbnails(focus.run.grid, keys) if is_allowed else {},
        metrics=metric_sheet(study, scores),
        variation=_drawn(spread(study), metric_plots(study, scores)),
        unscored=len(finished_results(study)) - len(scores),
    )


def _drawn(*exhibits: Exhibit) -> list[Exhibit]:
    return [exhibit for exhibit in exhibits if exhibit.charts]


def _close_up(study: Study, column: str) -> CloseUp | None:
    def by_seed(row: Row) -> dict[int, Outputs]:
        results = (own for own in row.selected if own.column == column)
        return {result.seed: own for result in results if (own := read_outputs(result))}

    found = {row: own for row in dict.fromkeys([study.baseline, study.focus]) if (own := by_seed(row))}
    if not (in_focus := found.get(study.focus)):
        return None
    seed = min(in_focus)
    classes = most_confused(confusion_counts(list(in_focus.values())))
    return CloseUp(
        column,
        seed,
        embedding(study, column, {row: own.get(seed) or own[min(own)] for row, own in found.items()}),
        [confusion(study, column, row, list(own.values()), classes) for row, own in found.items()],
        confident_mistakes(in_focus[seed]),
    )
