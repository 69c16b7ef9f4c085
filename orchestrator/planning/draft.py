"""Sets an experiment's rows against its datasets and folds. Every refusal happens here, before Ray."""

import math
from dataclasses import dataclass
from itertools import product

from orchestrator.data.datasets import (
    Dataset,
    download_missing,
    find_datasets,
    require_obtainable,
)
from orchestrator.data.manifest import for_training
from orchestrator.planning.candidates import Candidate, Rows, distinct, rows_of
from orchestrator.planning.experiment import Experiment
from orchestrator.planning.folds import Fold, find_folds
from orchestrator.planning.grid_config import GridConfig
from orchestrator.planning.plan import DatasetPlan, Plan
from orchestrator.storage import Location, node_cache, require_folder
from ssel.encoder_names import check_spelling
from ssel.errors import InputError
from ssel.splitting import check_subset

MOST_TRIALS = 100_000


@dataclass(frozen=True)
class Draft:
    """An experiment that has passed the quick checks. Finishing it imports timm, which takes seconds."""

    experiment: Experiment
    datasets: list[Dataset]
    folds: dict[str, list[Fold]]  # by dataset
    rows: dict[str, Rows]  # by dataset
    shard_cache: Location

    @property
    def trials(self) -> int:
        """Roughly."""
        each_seed = (len(self.folds[name]) * len(own) for name, rows in self.rows.items() for _, own in rows)
        return len(self.experiment.grid.seed_list) * sum(each_seed)

    @property
    def encoders(self) -> set[str]:
        return {
            candidate.recipe.encoder for rows in self.rows.values() for _, own in rows for candidate in own
        }

    def finish(self, *, need_data: bool) -> Plan:
        parts = [
            DatasetPlan(
                own,
                self.folds[own.name],
                distinct(self.experiment, self.rows[own.name], len(self.folds[own.name][0].sources)),
            )
            for own in self.datasets
        ]
        if need_data and not all(dataset.found for dataset in self.datasets):
            download_missing(self.datasets, self.experiment.data.root)
            return draft_plan(self.experiment, self.shard_cache, need_data=True).finish(need_data=False)
        return Plan(self.experiment, parts, self.shard_cache)


def make_plan(experiment: Experiment, *, need_data: bool) -> Plan:
    return draft_plan(experiment, need_data=need_data).finish(need_data=need_data)


def draft_plan(experiment: Experiment, default_cache: Location | None = None, *, need_data: bool) -> Draft:
    grid, data = experiment.grid, experiment.data
    listed = [own for own in (experiment.search | experiment.compare).values() if isinstance(own, list)]
    variants = math.prod(map(len, experiment.compare.values() if experiment.is_random else listed))
    variants *= (grid.sampling.samples or 1) if experiment.is_random else 1
    _limit_trials(variants * len(grid.seed_list))

    usual_rows, rows = rows_of(experiment), {}
    _limit_trials(sum(len(own) for _, own in usual_rows) * len(grid.seed_list))
    shard_cache = experiment.shard_cache or default_cache or node_cache() / "shards"
    require_folder("shard_cache", shard_cache)
    datasets = find_datasets(data.datasets, data.root)
    if need_data:
        require_obtainable(datasets, data.root)
    for dataset in datasets:
        defaults = dataset.benchmark and dataset.benchmark.defaults
        rows[dataset.name] = rows_of(experiment.with_defaults(defaults)) if defaults else usual_rows
    draft = Draft(experiment, datasets, find_folds(grid.sources, grid.targets, datasets), rows, shard_cache)
    for encoder in draft.encoders:
        check_spelling(encoder)
    for (fold, *_), (label, candidates) in product(draft.folds.values(), usual_rows):
        _check_row(label, candidates, fold, grid)
    for dataset in datasets:
        _check_subsets(dataset, draft.folds[dataset.name], rows[dataset.name])
    return draft


def _limit_trials(at_least: int) -> None:
    if at_least > MOST_TRIALS:
        raise InputError(f"search, compare and seeds give {at_least:,} trials; the limit is {MOST_TRIALS:,}.")


def _check_subsets(dataset: Dataset, folds: list[Fold], rows: Rows) -> None:
    sizes = [size for _, candidates in rows for own in candidates if (size := own.recipe.train.subset)]
    if sizes and dataset.found:
        classes = {
            name: len({image.label for image in images if for_training(image.splits)})
            for name, images in dataset.manifest.domains.items()
        }
        check_subset(min(sizes), max(sum(classes[name] for name in fold.sources) for fold in folds))


def _check_row(label: str, candidates: list[Candidate], fold: Fold, grid: GridConfig) -> None:
    adapts, leaves_out = candidates[0].recipe.adapts, grid.selection == "leave_one_out"
    if not fold.targets and (adapts or grid.selection == "oracle"):
        raise InputError(f"{label if adapts else 'selection: oracle'} needs a target, but targets is none.")
    if leaves_out and len(fold.sources) < 2:
        raise InputError("selection: leave_one_out needs at least 2 source domains.")
    for candidate in candidates:
        candidate.recipe.check(len(fold.sources), grid.workers)
        if grid.selection != "source" and any(
            getattr(own, "readouts", ()) for _, own in candidate.recipe.method_configs()
        ):
            raise InputError(
                f"The read-outs of {label} pick their own epochs, so they need selection: source."
            )
        try:
            candidate.recipe.check(len(fold.sources) - leaves_out, grid.workers)
        except InputError as error:
            raise InputError(f"selection: leave_one_out also trains with one source fewer. {error}") from None
