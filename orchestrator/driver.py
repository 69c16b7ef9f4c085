"""A whole run: plan, prepare the data, train what is left, and report."""

import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import ray_runtime
from orchestrator.console import say
from orchestrator.dispatch import Dispatcher
from orchestrator.experiment import WandbConfig, parse_experiment
from orchestrator.grid import Grid
from orchestrator.placement import Placement, cluster_nodes, place_plan
from orchestrator.plan import Plan, make_plan
from orchestrator.progress import progress
from orchestrator.records import RunFolder, RunRecord, write_record
from orchestrator.results import result_rows, write_results
from orchestrator.settings import Overrides, Source, read_settings, require_folder, user_path
from orchestrator.table import table_lines
from orchestrator.tracking import mirroring
from orchestrator.versions import package_versions
from ssel.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.trial_spec import Trials

RESULTS_EVERY_S = 30


def plan_run(
    source: Source, overrides: Overrides, out: str | Path | None, *, need_data: bool
) -> tuple[Plan, RunFolder]:
    experiment = parse_experiment(read_settings(source, overrides))
    folder = _run_folder(out or f"~/ssel-runs/{experiment.settings.name}")
    plan = make_plan(experiment, need_data=need_data)
    for line in [f"Results: {folder.path}", *plan.describe()]:
        say(line)
    return plan, folder


def run_experiment(
    source: Source, overrides: Overrides, out: str | Path | None, address: str | None
) -> "pd.DataFrame":
    plan, folder = plan_run(source, overrides, out, need_data=True)
    with folder.claimed():
        grid = _run(plan, folder, address)
    for line in [grid.counts(), *table_lines(grid)]:
        say(line)

    import pandas as pd

    return pd.DataFrame(result_rows(grid)).astype({"val_acc": float, "test_acc": float})


def _run_folder(out: str | Path) -> RunFolder:
    if "://" in str(out):
        raise InputError(f"--out must be a path on this machine or a mounted disk, but is {out}.")
    path = user_path(out)
    if ray_runtime.in_uploaded_job() and not path.is_absolute():
        raise InputError(
            f"--out {out} is inside the job's uploaded folder, which Ray deletes. Make it absolute."
        )
    folder = RunFolder(path.resolve())
    require_folder("--out", folder.path)
    if folder.record.exists():
        folder.read()
    elif not (folder.path / "trials").is_dir():
        for name in ("results.csv", "summary.csv"):
            if (folder.path / name).exists():
                raise InputError(
                    f"{folder.path} holds a {name} that a run would overwrite. Use another --out."
                )
    return folder


def _run(plan: Plan, folder: RunFolder, address: str | None) -> Grid:
    config = plan.experiment.grid
    plan.fetch_weights()
    with ray_runtime.connected(address):
        from orchestrator.trial_spec import specify_trials

        placement = place_plan(plan)
        trials = specify_trials(plan)
        grid = Grid(folder, _run_record(plan, folder, trials))
        dispatcher = Dispatcher(grid, config.keep_models == "all")
        grid.run.images_at_start = grid.images_done
        write_record(folder.record, grid.run)
        write_results(grid)
        with mirroring(folder, enabled=config.tracking is not None):
            try:
                if dispatcher.open:
                    _train(plan, dispatcher, trials, placement)
            finally:
                dispatcher.refresh()
                write_results(grid)
    return grid


def _run_record(plan: Plan, folder: RunFolder, trials: "Trials") -> RunRecord:
    experiment, config = plan.experiment, plan.experiment.grid
    return RunRecord(
        uid=folder.read().uid if folder.record.exists() else uuid.uuid4().hex[:8],
        name=experiment.settings.name,
        experiment=experiment.resolved(),
        versions=package_versions(),
        datasets=trials.datasets,
        brackets=trials.brackets,
        wandb=asdict(config.tracking or WandbConfig()),
    )


def _train(plan: Plan, dispatcher: Dispatcher, trials: "Trials", placement: Placement) -> None:
    from orchestrator.features import write_missing_features
    from orchestrator.leg_actor import Assignment
    from orchestrator.node_store import fill_stores
    from orchestrator.probe import share_gpus
    from orchestrator.sweep import sweep

    grid, precision = dispatcher.grid, plan.experiment.grid.precision
    specs = [trials.specs[trial.id] for state in dispatcher.open for trial in state.trials]
    write_missing_features([spec for spec in specs if spec.recipe.train.freeze_encoder], placement, precision)
    if sum(node.count for node in cluster_nodes()) == 1:
        # The workers that decoded the images are still warm, and no trial has to wait for another.
        fill_stores(
            own for spec in specs if not spec.recipe.train.freeze_encoder for own in spec.domains.values()
        )
    placement = share_gpus(plan, placement)
    say(str(placement))
    grid.run.started = time.time()
    write_record(grid.folder.record, grid.run)
    results_due = time.monotonic() + RESULTS_EVERY_S

    with progress("Training") as report:

        def on_progress() -> None:
            nonlocal results_due
            report(grid.share_done, f"{grid.counts()}; {grid.time_left()}")
            if time.monotonic() >= results_due:
                write_results(grid)
                results_due = time.monotonic() + RESULTS_EVERY_S

        scratch = grid.folder.path / f".ray-{grid.run.uid}"
        sweep(dispatcher, Assignment(trials.specs, grid.folder, placement, precision, scratch), on_progress)
