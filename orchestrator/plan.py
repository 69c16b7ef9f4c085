"""Expands an experiment into table rows and their candidates. Every refusal happens here, before Ray."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.asha import Rung, ladder, planned_epochs
from orchestrator.data.datasets import (
    Dataset,
    download_missing,
    find_datasets,
    held_out_domains,
    require_obtainable,
)
from orchestrator.data.manifest import for_training
from orchestrator.experiment import Experiment, varied
from orchestrator.storage import Location, node_cache, require_folder
from orchestrator.user_code import send_by_value
from ssel.domain import VALIDATION_SHARE
from ssel.encoder_names import check_spelling
from ssel.encoders import EncoderChoice, weights_identity
from ssel.errors import InputError
from ssel.memory import method_size
from ssel.recipe import Recipe
from ssel.registry import find_method, parse_methods

if TYPE_CHECKING:
    from orchestrator.data.prepare import Decode, Prepared

MOST_TRIALS = 100_000


class Workload(NamedTuple):
    """Recipes that agree in this take about the same time and memory for a step."""

    encoder: EncoderChoice
    is_frozen: bool
    images: int
    method: str


def workload(recipe: Recipe, sources: int) -> Workload:
    train = recipe.train
    return Workload(recipe.encoder_choice, train.freeze_encoder, train.step_images(sources), recipe.method)


@dataclass(frozen=True)
class Candidate:
    params: dict[str, Any]  # its values from search and compare
    recipe: Recipe

    @property
    def warm_epochs(self) -> int:
        return math.floor(self.recipe.warm_up * self.recipe.train.epochs + 1e-9)


Rows = list[tuple[str, list[Candidate]]]  # by label


@dataclass(frozen=True)
class Row:
    label: str
    candidates: list[Candidate]  # ties go to the earlier one; the order in the file plays no part
    rungs: list[Rung]

    @property
    def epochs(self) -> list[int]:
        return [candidate.recipe.train.epochs for candidate in self.candidates]

    @property
    def survivors(self) -> int:
        return self.rungs[-1].keep if self.rungs else len(self.candidates)


@dataclass(frozen=True, eq=False)
class DatasetPlan:
    dataset: Dataset
    targets: list[str]
    rows: list[Row]

    @property
    def source_count(self) -> int:
        return len(self.dataset.domains) - 1

    def size(self, domain: str) -> int:
        return len(self.dataset.manifest.domains[domain])

    def source_images(self, target: str) -> int:
        return sum(size for domain, size in self._source_sizes.items() if domain != target)

    @cached_property
    def _source_sizes(self) -> dict[str, int]:
        domains = self.dataset.manifest.domains
        return {name: sum(for_training(image.splits) for image in images) for name, images in domains.items()}

    def epoch_steps(self, recipe: Recipe, target: str) -> int:
        """To within the rounding of the split."""
        return recipe.train.epoch_steps(
            round((1 - VALIDATION_SHARE) * self.source_images(target)), self.source_count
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
        return sum(row.survivors for _, _, row, _ in self.brackets())

    @property
    def trials(self) -> int:
        return sum(len(row.candidates) for _, _, row, _ in self.brackets())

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

    @cached_property
    def _workloads(self) -> dict[Workload, list[tuple[Recipe, DatasetPlan]]]:
        groups = defaultdict(list)
        for part in self.datasets:
            for recipe in part.recipes:
                groups[workload(recipe, part.source_count)].append((recipe, part))
        return {
            key: sorted(group, key=lambda member: method_size(member[0])) for key, group in groups.items()
        }

    def brackets(self) -> Iterator[tuple[DatasetPlan, str, Row, int]]:
        """Seed by seed, so that a whole table exists early and later seeds only sharpen it."""
        for seed, part in product(self.experiment.grid.seed_list, self.datasets):
            for target, row in product(part.targets, part.rows):
                yield part, target, row, seed

    def describe(self) -> list[str]:
        seeds = self.experiment.grid.seed_list
        lines = [f"seeds: {', '.join(map(str, seeds))}"]
        for part in self.datasets:
            size = f"{len(part.dataset.manifest.paths):,} images" if part.dataset.found else "not on disk yet"
            lines.append(f"{part.dataset.name} ({size}): holds out {', '.join(part.targets)}")
        lines += self.data_notes()
        for row in self.datasets[0].rows:
            cuts = "".join(f", best {rung.keep} after epoch {rung.epoch}" for rung in row.rungs)
            lines.append(
                f"{row.label}: {len(row.candidates)} candidate{'s' * (len(row.candidates) > 1)}{cuts}"
            )
        rows = [row for _, _, row, _ in self.brackets()]
        unpruned = sum(sum(row.epochs) for row in rows)
        pruned = sum(planned_epochs(row.rungs, row.epochs) for row in rows)
        lines.append(f"{len(rows)} brackets, {pruned:,} epochs ({unpruned:,} without pruning)")
        return [*lines, f"{self.trials} trials"]

    def data_notes(self) -> list[str]:
        return [note for part in self.datasets for note in part.dataset.notes]


@dataclass(frozen=True)
class Draft:
    """An experiment that has passed the quick checks. Finishing it imports timm, which takes seconds."""

    experiment: Experiment
    datasets: list[Dataset]
    targets: dict[str, list[str]]  # by dataset
    rows: dict[str, Rows]  # by dataset
    shard_cache: Location

    @property
    def trials(self) -> int:
        """At most."""
        each_seed = (
            len(self.targets[name]) * len(own) for name, rows in self.rows.items() for _, own in rows
        )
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
                self.targets[own.name],
                _distinct(self.experiment, self.rows[own.name], len(own.domains) - 1),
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
    variants = math.prod(map(len, (experiment.search | experiment.compare).values()))
    if (at_least := variants * len(grid.seed_list)) > MOST_TRIALS:
        raise InputError(f"search, compare and seeds give {at_least:,} trials; the limit is {MOST_TRIALS:,}.")

    def rows_of(own: Experiment) -> Rows:
        return [row for method in grid.methods for row in _rows(own, method)]

    usual_rows, rows = rows_of(experiment), {}
    shard_cache = experiment.shard_cache or default_cache or node_cache() / "shards"
    require_folder("shard_cache", shard_cache)
    datasets = find_datasets(data.datasets, data.root)
    if need_data:
        require_obtainable(datasets, data.root)
    for dataset in datasets:
        defaults = dataset.benchmark and dataset.benchmark.defaults
        rows[dataset.name] = rows_of(experiment.with_defaults(defaults)) if defaults else usual_rows
    draft = Draft(experiment, datasets, held_out_domains(grid.targets, datasets), rows, shard_cache)
    for encoder in draft.encoders:
        check_spelling(encoder)
    for dataset, (_, candidates) in product(datasets, usual_rows):
        for candidate in candidates:
            candidate.recipe.check(len(dataset.domains) - 1, grid.workers)
    return draft


def _rows(experiment: Experiment, method: str) -> Iterator[tuple[str, list[Candidate]]]:
    paths = [part.strip() for part in method.split("+")]
    others = experiment.methods.keys() - {cls.name for cls, _ in parse_methods(method)}

    def combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
        own = {key: values for key, values in axes.items() if key.partition(".")[0] not in others}
        return [varied(dict(zip(own, values, strict=True))) for values in product(*own.values())]

    for compared in combinations(experiment.compare):
        shown = ", ".join(f"{key}={_plain(value)}" for key, value in compared.items())
        params = [compared | searched for searched in combinations(experiment.search)]
        params.sort(key=lambda values: json.dumps(values, sort_keys=True, default=str))
        candidates = [Candidate(values, experiment.recipe("+".join(paths), values)) for values in params]
        yield (
            "+".join(find_method(path).cls.name for path in paths) + (f" ({shown})" if shown else ""),
            candidates,
        )


def _distinct(experiment: Experiment, rows: Rows, sources: int) -> list[Row]:
    """Candidates of a row that would train alike become one."""
    owners: dict[str, int] = {}
    distinct = []
    for number, (label, candidates) in enumerate(rows):
        own: dict[str, Candidate] = {}
        for candidate in candidates:
            settings = json.dumps(candidate.recipe.settings(sources), sort_keys=True)
            if owners.setdefault(settings, number) != number:
                raise InputError(
                    f"The rows {rows[owners[settings]][0]} and {label} would train alike. Drop one."
                )
            own.setdefault(settings, candidate)
        rungs = []
        if asha := experiment.grid.pruning:
            epochs = min(candidate.recipe.train.epochs for candidate in own.values())
            grace = max(asha.grace_epochs or epochs // 10, *(c.warm_epochs + 1 for c in own.values()))
            rungs = ladder(len(own), epochs, grace, asha.reduction_factor)
        distinct.append(Row(label, list(own.values()), rungs))
    return distinct


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
