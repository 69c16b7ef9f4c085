"""A checked experiment: its brackets, its workloads and its size."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.data.datasets import (
    Dataset,
)
from orchestrator.data.manifest import for_training
from orchestrator.grouping import grouped
from orchestrator.planning.candidates import Row
from orchestrator.planning.experiment import Experiment
from orchestrator.planning.folds import Fold
from orchestrator.planning.user_code import send_by_value
from orchestrator.state.asha import planned_epochs
from orchestrator.storage import Location
from orchestrator.wording import counted
from ssel.domain import VALIDATION_SHARE
from ssel.encoders import EncoderChoice, weights_identity
from ssel.memory import kept_passes, method_size
from ssel.recipe import Recipe

if TYPE_CHECKING:
    from orchestrator.data.prepare import Decode, Prepared


class Workload(NamedTuple):
    """Recipes that agree in this take about the same time and memory for a step and an evaluation."""

    encoder: EncoderChoice
    is_frozen: bool
    images: int
    method: str
    passes: float
    averages_flips: bool


def workload(recipe: Recipe, sources: int) -> Workload:
    train, images = recipe.train, recipe.train.step_images(sources)
    passes = kept_passes(recipe)
    return Workload(
        recipe.encoder_choice, train.freeze_encoder, images, recipe.method, passes, recipe.averages_flips
    )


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
        members = ((recipe, part) for part in self.datasets for recipe in part.recipes)
        groups = grouped(members, lambda member: workload(member[0], member[1].source_count))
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
        if note := self.experiment.recipe_note:
            lines.append(note)
        for part in self.datasets:
            size = f"{len(part.dataset.manifest.paths):,} images" if part.dataset.found else "not on disk yet"
            held_out = ", ".join(fold.label for fold in part.folds) or "nothing"
            lines.append(f"{part.dataset.name} ({size}): holds out {held_out}")
        lines += self.data_notes()
        for row in self.datasets[0].rows:
            cuts = "".join(f", best {rung.keep} after epoch {rung.epoch}" for rung in row.rungs)
            label, count = row.label + " (adaptation)" * row.adapts, len(row.candidates)
            lines.append(f"{label}: {counted(count, 'candidate')}{cuts}")
        rows = [(row, self.inner_trainings(part)) for part, _, row, _ in self.brackets()]
        brackets = counted(len(rows), "bracket")
        if inner := sum(count * len(row.candidates) for row, count in rows):
            epochs = sum(count * sum(row.epochs) + max(row.epochs) for row, count in rows)
            lines.append(f"{brackets}, up to {epochs:,} epochs in {inner + len(rows):,} trainings")
        else:
            unpruned = sum(sum(row.epochs) for row, _ in rows)
            pruned = sum(planned_epochs(row.rungs, row.epochs) for row, _ in rows)
            lines.append(f"{brackets}, {counted(pruned, 'epoch')} ({unpruned:,} without pruning)")
        return [*lines, counted(self.trials, "trial")]

    def data_notes(self) -> list[str]:
        return [note for part in self.datasets for note in part.dataset.notes]
