"""A whole run: plan, prepare the data, train what is left, and report."""

import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cluster import ray_runtime
from orchestrator.cluster.lean_start import HeadStart
from orchestrator.cluster.nodes import node_count
from orchestrator.console import say
from orchestrator.data.shards import Shard
from orchestrator.planning.draft import Draft, draft_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.planning.grid_config import WandbConfig
from orchestrator.planning.plan import Plan
from orchestrator.progress import progress
from orchestrator.report.results import result_rows, write_results
from orchestrator.report.terminal import table_lines
from orchestrator.settings.reading import Overrides, Source, read_settings
from orchestrator.state.claim import Claim, ClaimLostError, claimed
from orchestrator.state.grid import BracketState, Grid
from orchestrator.state.records import RunFolder, RunRecord, write_record, write_text
from orchestrator.storage import Remote, StorageError, node_cache, require_folder, user_location, user_path
from orchestrator.tracking.process import mirroring
from orchestrator.training.dispatch import Dispatcher
from orchestrator.training.placement import Placement, place_plan
from orchestrator.training.shared_folders import Cluster
from orchestrator.versions import package_versions
from ssel.encoder_names import SMALL_CNN
from ssel.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.planning.trial_spec import Trials

RESULTS_EVERY_S = 30


def show_plan(source: Source, overrides: Overrides, out: str | Path | None, address: str | None) -> None:
    draft, folder = _draft(source, overrides, out, address, need_data=False)
    for line in [f"Results: {folder.path}", *draft.finish(need_data=False).describe()]:
        say(line)


def run_experiment(
    source: Source, overrides: Overrides, out: str | Path | None, address: str | None
) -> "pd.DataFrame":
    draft, folder = _draft(source, overrides, out, address, need_data=True)
    say(f"Results: {folder.path}")
    shared = {"--out": folder.path, "shard_cache": draft.shard_cache}
    with claimed(folder.path) as claim, _noting_a_stop(folder), Cluster(address, shared) as cluster:
        if not _looks_done(folder):
            warm = draft.trials if draft.experiment.grid.workers == 1 else 0
            cluster.connect(
                HeadStart(warm, needs_timm=any(own != SMALL_CNN and ":" not in own for own in draft.encoders))
            )
        if ray_runtime.in_uploaded_job():
            # Nodes on one machine share this folder, and each that joins replaces it.
            os.chdir(Path.home())
        plan = draft.finish(need_data=True)
        for line in plan.describe():
            say(line)
        grid = _run(plan, claim, cluster, _command(source, overrides, folder))
    for line in [grid.counts(), *table_lines(grid)]:
        say(line)
    if plan.experiment.grid.report:
        _report(grid)

    import pandas as pd

    return pd.DataFrame(result_rows(grid)).astype({"val_acc": float, "test_acc": float})


def _command(source: Source, overrides: Overrides, folder: RunFolder) -> str:
    if isinstance(source, Mapping) or isinstance(overrides, Mapping):
        return f"orchestrator.run({source!r}, {overrides!r}, out={str(folder.path)!r})"
    changes = [overrides] if isinstance(overrides, str) else overrides
    return shlex.join(["ssel", "run", str(source), *changes, "--out", str(folder.path)])


def _report(grid: Grid) -> None:
    from orchestrator.report.write import PAGE, is_up_to_date, write_report

    try:
        if not is_up_to_date(grid):
            write_report([grid], grid.folder.path)
    except Exception as error:  # the results are on disk, and the caller must get them too
        say(f"The report was not written: {error!r}. The results are kept, and `ssel report` tries again.")
    else:
        say(f"Report: {grid.folder.path / PAGE}")


def _draft(
    source: Source, overrides: Overrides, out: str | Path | None, address: str | None, *, need_data: bool
) -> tuple[Draft, RunFolder]:
    experiment = parse_experiment(read_settings(source, overrides))
    folder = _run_folder(out or f"~/ssel-runs/{experiment.settings.name}")
    # A cluster that needs a bucket for its results has no shared disk for the shards either.
    in_bucket = isinstance(folder.path, Remote) and (address or ray_runtime.in_job())
    return draft_plan(experiment, folder.path / "shards" if in_bucket else None, need_data=need_data), folder


def _looks_done(folder: RunFolder) -> bool:
    """Then Ray starts only once the plan shows work."""
    results = folder.path / "results.csv"
    return results.exists() and not re.search(rb",(pending|failed),", results.read_bytes())


def _run_folder(out: str | Path) -> RunFolder:
    folder = RunFolder(user_location("--out", out))
    if ray_runtime.in_uploaded_job() and isinstance(folder.path, Path) and not user_path(out).is_absolute():
        raise InputError(
            f"--out {out} is inside the job's uploaded folder, which Ray deletes. Make it absolute."
        )
    require_folder("--out", folder.path)
    if folder.record.exists():
        folder.read()
    elif not (folder.path / "trials").is_dir():
        for name in ("results.csv", "summary.csv", "metrics.csv", "report.html", "table.md", "table.tex"):
            if (folder.path / name).exists():
                raise InputError(
                    f"{folder.path} holds a {name} that a run would overwrite. Use another --out."
                )
    return folder


def _run(plan: Plan, claim: Claim, cluster: Cluster, command: str) -> Grid:
    from orchestrator.planning.trial_spec import specify_trials

    config, folder = plan.experiment.grid, RunFolder(claim.folder)
    plan.fetch_weights()

    @cache
    def placed() -> Placement:
        """Whatever the cluster cannot do shows before the first image is decoded."""
        cluster.connect()
        placement = place_plan(plan)
        cluster.require_shared(plan.weight_files)
        return placement

    def decode(shards: Sequence[Shard]) -> None:
        placed()
        cluster.decode(shards)

    trials = specify_trials(plan, decode)
    claim.check()
    grid = Grid(folder, _run_record(plan, folder, trials, command))
    dispatcher = Dispatcher(grid, config.keep_models == "all")
    placement = placed() if dispatcher.open else None
    grid.run.images_at_start = grid.images_done
    write_record(folder.record, grid.run)
    write_results(grid)
    with mirroring(grid, enabled=config.tracking is not None) as tell_mirror:
        if placement:
            try:
                _train(plan, dispatcher, trials, placement, claim, tell_mirror)
            except StorageError:
                raise
            except BaseException:
                with suppress(OSError):
                    _conclude(dispatcher, claim)
                raise
            _conclude(dispatcher, claim)
    return grid


def _conclude(dispatcher: Dispatcher, claim: Claim) -> None:
    claim.check()
    dispatcher.refresh()
    write_results(dispatcher.grid)
    if dispatcher.stopped_because:
        write_text(dispatcher.grid.folder.stop_note, dispatcher.stopped_because)


@contextmanager
def _noting_a_stop(folder: RunFolder) -> Iterator[None]:
    """For `ssel status`, since a job's log goes with its cluster."""
    folder.stop_note.unlink(missing_ok=True)
    try:
        yield
    except (StorageError, ClaimLostError):
        raise
    except Exception as error:
        with suppress(OSError):
            write_text(folder.stop_note, str(getattr(error, "cause", error)))
        raise


def _run_record(plan: Plan, folder: RunFolder, trials: "Trials", command: str) -> RunRecord:
    experiment, config = plan.experiment, plan.experiment.grid
    return RunRecord(
        uid=folder.read().uid if folder.record.exists() else uuid.uuid4().hex[:8],
        name=experiment.settings.name,
        experiment=experiment.resolved() | {"shard_cache": str(plan.shard_cache)},
        versions=package_versions(),
        datasets=trials.datasets,
        benchmarks={part.dataset.name: own.name for part in plan.datasets if (own := part.dataset.benchmark)},
        brackets=trials.brackets,
        wandb=asdict(config.tracking or WandbConfig()),
        command=command,
    )


def _train(
    plan: Plan,
    dispatcher: Dispatcher,
    trials: "Trials",
    placement: Placement,
    claim: Claim,
    tell_mirror: Callable[[Iterable[BracketState]], None],
) -> None:
    from orchestrator.data.node_store import fill_stores
    from orchestrator.training.features import write_missing_features
    from orchestrator.training.leg_actor import Assignment
    from orchestrator.training.probe import share_gpus
    from orchestrator.training.sweep import sweep

    grid, precision = dispatcher.grid, plan.experiment.grid.precision
    specs = [trials.specs[trial.id] for state in dispatcher.open for trial in state.trainings]
    write_missing_features([spec for spec in specs if spec.recipe.train.freeze_encoder], placement, precision)
    if node_count() == 1:
        # The workers that decoded the images are still warm, and no trial has to wait for another.
        fill_stores(
            {own for spec in specs if not spec.recipe.train.freeze_encoder for own in spec.domains.values()}
        )
    placement = share_gpus(plan, placement)
    say(str(placement))
    results_due = time.monotonic() + RESULTS_EVERY_S

    with progress("Training") as report:

        def on_progress() -> None:
            nonlocal results_due
            if grid.start_pace():
                claim.check()
                write_record(grid.folder.record, grid.run)
            report(grid.live_share_done, f"{grid.counts(dispatcher.running)}; {grid.time_left()}")
            tell_mirror(dispatcher.changed)
            dispatcher.changed.clear()
            if time.monotonic() >= results_due:
                claim.check()
                write_results(grid)
                results_due = time.monotonic() + RESULTS_EVERY_S

        scratch = node_cache() / "scratch" / claim.token
        sweep(dispatcher, Assignment(trials.specs, claim, placement, precision, scratch), on_progress)
