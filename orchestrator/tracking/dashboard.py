"""A run's W&B workspace: the results, the grid's progress and the ensemble's weights."""

import re
from contextlib import suppress

# First, since it sets what W&B reads when it is imported.
from orchestrator.tracking.wandb_runs import ENDINGS, result_key, run_id, wandb, weight_key  # isort: skip

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from orchestrator.grouping import grouped
from orchestrator.report.candidates import head_count
from orchestrator.report.markup import markdown_tables
from orchestrator.report.results import selection_note
from orchestrator.report.study import find_studies, name_runs
from orchestrator.state.grid import Grid
from orchestrator.state.records import Bracket, write_text
from orchestrator.tracking.mirror import UploadError, require_login
from orchestrator.wording import printable

PINNED = (
    "config:method.value",
    "config:seed.value",
    "summary:status",
    "summary:selected",
    "summary:test_acc",
)


def sections(grid: Grid) -> list[workspaces.Section]:
    by_dataset = grouped(grid.run.brackets, lambda bracket: bracket.dataset)
    contents = {"Results": _results(grid), "Progress": _progress(grid)}
    contents |= {f"Ensemble weights: {name}": _weights(grid, own) for name, own in by_dataset.items()}
    layout = workspaces.SectionLayoutSettings(columns=2, rows=2)
    return [
        workspaces.Section(name=printable(name), panels=own, is_open=True, layout_settings=layout)
        for name, own in contents.items()
        if own
    ]


def _trial_count(grid: Grid) -> int:
    """W&B would otherwise draw the first ten runs only."""
    return sum(len(bracket.trials) for bracket in grid.run.brackets)


def _results(grid: Grid) -> list[panels.interface.PanelTypes]:
    snapshot = f"When `ssel dashboard` last ran: {grid.counts()}.\n\n"
    table = panels.MarkdownPanel(markdown=snapshot + markdown_tables(find_studies(name_runs([grid]))))
    scored = grouped(
        (own for own in grid.run.brackets if own.scored_on), lambda own: (own.dataset, own.adaptation)
    )
    return [table] + [
        panels.BarPlot(
            title=printable(f"{dataset}{', adaptation' * adapts}: held-out accuracy. {selection_note(grid)}"),
            metrics=[*dict.fromkeys(result_key(own, target) for own in brackets for target in own.scored_on)],
            groupby=panels.Config("method"),
            groupby_aggfunc="mean",
            groupby_rangefunc="stderr",
            max_runs_to_show=_trial_count(grid),
        )
        for (dataset, adapts), brackets in scored.items()
    ]


def _progress(grid: Grid) -> list[panels.interface.PanelTypes]:
    trials = _trial_count(grid)
    sums = {
        f"Trials ended, of {trials}": [f"progress/{own}" for own in ENDINGS],
        "Epochs trained": ["epochs"],
    }
    curves = {"Source validation": "val_acc", "Training loss": "train_loss"}
    return [
        *(
            panels.BarPlot(
                title=title,
                metrics=[*keys],
                groupby=panels.Config("dataset"),
                groupby_aggfunc="sum",
                groupby_rangefunc="none",
                max_runs_to_show=trials,
            )
            for title, keys in sums.items()
        ),
        *(_lines(grid, title, "epoch", [key], panels.Metric("Group")) for title, key in curves.items()),
    ]


def _weights(grid: Grid, brackets: list[Bracket]) -> list[panels.interface.PanelTypes]:
    return [
        _lines(
            grid,
            f"{target or 'all domains'}: {kind} weights",
            x,
            [weight_key(own[0], f"{kind}_weight_{head}") for head in range(1, heads + 1)],
            panels.Config("candidate"),
        )
        for target, own in grouped(brackets, lambda bracket: bracket.target).items()
        if (heads := max(head_count(grid.run, bracket, trial) for bracket in own for trial in bracket.trials))
        for kind, x in [("loss", "Step"), ("vote", "epoch")]
    ]


def _lines(
    grid: Grid, title: str, x: str, keys: list[str], by: panels.Config | panels.Metric
) -> panels.LinePlot:
    return panels.LinePlot(
        title=printable(title),
        x=x,
        y=[*keys],
        groupby=by,
        groupby_aggfunc="mean",
        groupby_rangefunc="minmax",
        max_runs_to_show=_trial_count(grid),
    )


def workspace(grid: Grid, entity: str) -> workspaces.Workspace:
    # The project may hold other folders' runs, and this folder's under earlier settings.
    ours = workspaces.Metric("ID").isin([run_id(grid, trial) for trial in grid.trials()])
    return workspaces.Workspace(
        entity=entity,
        project=grid.run.wandb["project"],
        name=re.sub(r"[^\w .-]", " ", f"{grid.run.name} {grid.run.uid}"),  # W&B refuses symbols here
        sections=sections(grid),
        runset_settings=workspaces.RunsetSettings(filters=workspaces.And(ours), pinned_columns=list(PINNED)),
    )


def outline(grid: Grid) -> list[str]:
    return [
        line
        for section in sections(grid)
        for line in [section.name, *(f"  {getattr(own, 'title', 'The table')}" for own in section.panels)]
    ]


def publish(grid: Grid) -> str:
    """Returns the workspace's address, which the run folder keeps so that the next call updates it."""
    require_login()
    note = grid.folder.path / "dashboard.txt"
    try:
        wanted = workspace(grid, grid.run.wandb["entity"] or wandb.Api().default_entity or "")
        # The earlier one may have been deleted.
        with suppress(FileNotFoundError, ValueError):
            earlier = workspaces.Workspace.from_url(note.read_bytes().decode().strip())
            if (earlier.entity, earlier.project) == (wanted.entity, wanted.project):
                earlier.sections, earlier.runset_settings = wanted.sections, wanted.runset_settings
                wanted = earlier
        address = wanted.save().url
    except Exception as error:  # W&B's errors share no base class
        raise UploadError(
            f"W&B did not take the workspace: {error} If the project is new, run `ssel sync` first."
        ) from error
    write_text(note, f"{address}\n")
    return address
