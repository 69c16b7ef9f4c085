"""Sets an experiment's rows against its datasets, folds and seeds. Every refusal happens here, before Ray."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.asha import planned_epochs
from orchestrator.candidates import Candidate, Row, Rows, distinct, rows_of
from orchestrator.data.datasets import (
    Dataset,
    download_missing,
    find_datasets,
    require_obtainable,
)
from orchestrator.data.manifest import for_training
from orchestrator.experiment import Experiment, GridConfig
from orchestrator.folds import Fold, find_folds
from orchestrator.storage import Location, node_cache, require_folder
from orchestrator.user_code import send_by_value
from ssel.domain import VALIDATION_SHARE
from ssel.encoder_names import check_spelling
from ssel.encoders import EncoderChoice, weights_identity
from ssel.errors import InputError
from ssel.memory import kept_passes, method_size
from ssel.recipe import Recipe
from ssel.splitting import check_subset

if TYPE_CHECKING:
    from orchestrator.data.prepare import Decode, Prepared

MOST_TRIALS = 100_000


class Workload(NamedTuple):
    """Recipes that agree in this take about the same time and memory for a step."""

    encoder: EncoderChoice
    is_frozen: bool
    images: int
    method: str
    passes: float


def workload(recipe: Recipe, sources: int) -> Workload:
    train, images = recipe.train, recipe.train.step_images(sources)
    return Workload(recipe.encoder_choice, train.freeze_encoder, images, recipe.method, kept_passes(recipe))


@dataclass(frozen=True, eq=False)
class DatasetPlan:
    dataset: Dataset
    folds: list[Fold]
    rows: list[Row]

    @property
    def source_count(self) -> int:
        return len(self.folds[0].sources)

    def size(self, domains: Iterable[str]) -> int:
        return sum(len(self.dataset.manifest.domains[domain]) for domain in domains)

    def source_images(self, fold: Fold) -> int:
        return sum(self._source_sizes[domain] for domain in fold.sources)

    @cached_property
    def _source_sizes(self) -> dict[str, int]:
        domains = self.dataset.manifest.domains
        return {name: sum(for_training(image.splits) for image in images) for name, images in domains.items()}

    def epoch_steps(self, recipe: Recipe, fold: Fold) -> int:
        """To within the rounding of the split."""
        return recipe.train.epoch_steps(
            round((1 - VALIDATION_SHARE) * self.source_images(fold)), self.source_count
        )

    @property
    def sides(self) -> list[int]:
        return sorted({recipe.kept_side for recipe in self.recipes})

    @property
    def recipes(self) -> list[Recipe]:
        return [candidate.recipe for row in self.rows for candidate in row.candidates]


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    datasets: list[DatasetPlan]
    shard_cache: Location

    @property
    def long_trials(self) -> int:
        """How many trials run to the end."""
        return sum(row.survivors * (self.inner_trainings(part) or 1) for part, _, row, _ in self.brackets())

    @property
    def trials(self) -> int:
        return sum(len(row.candidates) for _, _, row, _ in self.brackets())

    @property
    def trainings(self) -> int:
        """How many could run at one time."""
        return sum(
            len(row.candidates) * (self.inner_trainings(part) or 1) for part, _, row, _ in self.brackets()
        )

    @property
    def weight_files(self) -> dict[str, Location]:
        files = {own.weights_file for own, *_ in self._workloads if isinstance(own.weights_file, Path)}
        return {f"encoder_weights {file.name}": file for file in files}

    def fetch_weights(self) -> None:
        """So that a failed download, or an image size that an encoder refuses, shows before Ray starts."""
        for encoder, *_ in self._workloads:
            weights_identity(encoder)
        send_by_value(recipe for part in self.datasets for recipe in part.recipes)

    def prepare(self, decode: "Decode") -> dict[str, dict[int, "Prepared"]]:
        """By dataset and kept side."""
        from orchestrator.data.prepare import prepare

        return {
            own.dataset.name: prepare(own.dataset.manifest, own.sides, self.shard_cache, decode)
            for own in self.datasets
        }

    def workloads(self, rank: float = 1.0) -> dict[Workload, tuple[Recipe, DatasetPlan]]:
        """For each workload, a recipe and its dataset. `rank` 1 is the largest, 0.5 the middle."""
        return {key: group[math.ceil(rank * (len(group) - 1))] for key, group in self._workloads.items()}

    def heaviest_workloads(self) -> dict[Workload, tuple[Recipe, DatasetPlan]]:
        """Of those that differ in batch size alone, the largest."""
        by_size = sorted(self.workloads().items(), key=lambda item: item[0].images)
        return dict({key._replace(images=0): (key, own) for key, own in by_size}.values())

    @cached_property
    def _workloads(self) -> dict[Workload, list[tuple[Recipe, DatasetPlan]]]:
        groups = defaultdict(list)
        for part in self.datasets:
            for recipe in part.recipes:
                groups[workload(recipe, part.source_count)].append((recipe, part))
        return {
            key: sorted(group, key=lambda member: method_size(member[0])) for key, group in groups.items()
        }

    def brackets(self) -> Iterator[tuple[DatasetPlan, Fold, Row, int]]:
        """Seed by seed, so that a whole table exists early and later seeds only sharpen it."""
        grid = self.experiment.grid
        for seed, part in product(grid.seed_list, self.datasets):
            for fold, row in product(part.folds, part.rows):
                # Each target must have a choice of its own under the oracle.
                for own in fold.one_by_one() if row.adapts or grid.selection == "oracle" else [fold]:
                    yield part, own, row, seed

    def inner_trainings(self, part: DatasetPlan) -> int:
        """For each candidate."""
        return part.source_count * (self.experiment.grid.selection == "leave_one_out")

    def describe(self) -> list[str]:
        seeds = self.experiment.grid.seed_list
        lines = [f"seeds: {', '.join(map(str, seeds))}"]
        for part in self.datasets:
            size = f"{len(part.dataset.manifest.paths):,} images" if part.dataset.found else "not on disk yet"
            held_out = ", ".join(fold.label for fold in part.folds) or "nothing"
            lines.append(f"{part.dataset.name} ({size}): holds out {held_out}")
        lines += self.data_notes()
        for row in self.datasets[0].rows:
            cuts = "".join(f", best {rung.keep} after epoch {rung.epoch}" for rung in row.rungs)
            label, count = row.label + " (adaptation)" * row.adapts, len(row.candidates)
            lines.append(f"{label}: {count} candidate{'s' * (count > 1)}{cuts}")
        rows = [(row, self.inner_trainings(part)) for part, _, row, _ in self.brackets()]
        if inner := sum(count * len(row.candidates) for row, count in rows):
            epochs = sum(count * sum(row.epochs) + max(row.epochs) for row, count in rows)
            lines.append(f"{len(rows)} brackets, up to {epochs:,} epochs in {inner + len(rows):,} trainings")
        else:
            unpruned = sum(sum(row.epochs) for row, _ in rows)
            pruned = sum(planned_epochs(row.rungs, row.epochs) for row, _ in rows)
            lines.append(f"{len(rows)} brackets, {pruned:,} epochs ({unpruned:,} without pruning)")
        return [*lines, f"{self.trials} trials"]

    def data_notes(self) -> list[str]:
        return [note for part in self.datasets for note in part.dataset.notes]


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
