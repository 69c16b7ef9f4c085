"""Expands an experiment into table rows and their candidates. Every refusal happens here, before Ray."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from orchestrator.asha import Rung, ladder, planned_epochs
from orchestrator.datasets import Dataset, find_datasets, held_out_domains
from orchestrator.experiment import Experiment
from orchestrator.settings import require_folder
from ssel.encoders import weights_identity
from ssel.errors import InputError
from ssel.memory import method_size
from ssel.recipe import Recipe
from ssel.registry import METHODS, parse_methods

MOST_TRIALS = 100_000

Workload = tuple[tuple[str, bool, int], bool, int]


def workload(recipe: Recipe, sources: int) -> Workload:
    """Recipes that agree in this take about the same time and memory for a step."""
    return recipe.encoder_arguments, recipe.train.freeze_encoder, recipe.train.step_images(sources)


@dataclass(frozen=True)
class Candidate:
    params: dict[str, Any]  # its values from search and compare
    recipe: Recipe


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


@dataclass(frozen=True)
class DatasetPlan:
    dataset: Dataset
    targets: list[str]
    rows: list[Row]

    @property
    def source_count(self) -> int:
        return len(self.dataset.domains) - 1

    def size(self, domain: str) -> int:
        assert self.dataset.manifest
        return len(self.dataset.manifest.domains[domain])

    def source_sizes(self, target: str) -> list[int]:
        return [self.size(domain) for domain in self.dataset.domains if domain != target]

    @property
    def recipes(self) -> list[Recipe]:
        return [candidate.recipe for row in self.rows for candidate in row.candidates]


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    datasets: list[DatasetPlan]
    shard_cache: Path

    @property
    def long_trials(self) -> int:
        """How many trials run to the end."""
        return sum(row.survivors for _, _, row, _ in self.brackets())

    def fetch_weights(self) -> None:
        """So that a failed download, or an image size that an encoder refuses, shows before Ray starts."""
        for encoder_arguments, _, _ in self.workloads():
            weights_identity(*encoder_arguments)

    def workloads(self, rank: float = 1.0) -> dict[Workload, tuple[Recipe, int]]:
        """For each workload, a recipe and its number of sources. `rank` 1 is the largest, 0.5 the middle."""
        groups = defaultdict(list)
        for part in self.datasets:
            for recipe in part.recipes:
                groups[workload(recipe, part.source_count)].append((recipe, part.source_count))
        for group in groups.values():
            group.sort(key=lambda member: method_size(member[0]))
        return {key: group[math.ceil(rank * (len(group) - 1))] for key, group in groups.items()}

    def brackets(self) -> Iterator[tuple[DatasetPlan, str, Row, int]]:
        """Seed by seed, so that a whole table exists early and later seeds only sharpen it."""
        for seed, part in product(self.experiment.grid.seed_list, self.datasets):
            for target, row in product(part.targets, part.rows):
                yield part, target, row, seed

    def describe(self) -> list[str]:
        seeds = self.experiment.grid.seed_list
        lines = [f"seeds: {', '.join(map(str, seeds))}"]
        for part in self.datasets:
            manifest = part.dataset.manifest
            size = f"{sum(map(len, manifest.domains.values())):,} images" if manifest else "not on disk yet"
            lines.append(f"{part.dataset.name} ({size}): holds out {', '.join(part.targets)}")
        for row in self.datasets[0].rows:
            cuts = "".join(f", best {rung.keep} after epoch {rung.epoch}" for rung in row.rungs)
            lines.append(
                f"{row.label}: {len(row.candidates)} candidate{'s' * (len(row.candidates) > 1)}{cuts}"
            )
        rows = [row for _, _, row, _ in self.brackets()]
        unpruned = sum(sum(row.epochs) for row in rows)
        pruned = sum(planned_epochs(row.rungs, row.epochs) for row in rows)
        lines.append(f"{len(rows)} brackets, {pruned:,} epochs ({unpruned:,} without pruning)")
        return [*lines, f"{sum(len(row.candidates) for row in rows)} trials"]


def make_plan(experiment: Experiment, *, need_data: bool) -> Plan:
    grid = experiment.grid
    variants = math.prod(map(len, (experiment.search | experiment.compare).values()))
    if (at_least := variants * len(grid.seed_list)) > MOST_TRIALS:
        raise InputError(f"search, compare and seeds give {at_least:,} trials; the limit is {MOST_TRIALS:,}.")
    rows = [row for method in grid.methods for row in _rows(experiment, method)]
    datasets = find_datasets(experiment)
    if need_data and (missing := [dataset.how_to_get for dataset in datasets if not dataset.manifest]):
        raise InputError("\n".join(missing))
    targets = held_out_domains(experiment, datasets)
    shard_cache = Path(experiment.resolved()["shard_cache"])
    require_folder("shard_cache", shard_cache)
    for dataset, (_, candidates) in product(datasets, rows):
        for candidate in candidates:
            candidate.recipe.train.check_batch(len(dataset.domains) - 1, grid.workers)
    # Last, because resolving an encoder's name imports timm, which takes seconds.
    parts = [
        DatasetPlan(d, targets[d.name], _distinct(experiment, rows, len(d.domains) - 1)) for d in datasets
    ]
    return Plan(experiment, parts, shard_cache)


def _rows(experiment: Experiment, method: str) -> Iterator[tuple[str, list[Candidate]]]:
    names = [cls.name for cls in parse_methods(method)]
    others = METHODS.keys() - names

    def combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
        own = {key: values for key, values in axes.items() if key.partition(".")[0] not in others}
        return [dict(zip(own, values, strict=True)) for values in product(*own.values())]

    for compared in combinations(experiment.compare):
        shown = ", ".join(f"{key}={_plain(value)}" for key, value in compared.items())
        params = [compared | searched for searched in combinations(experiment.search)]
        params.sort(key=lambda values: json.dumps(values, sort_keys=True, default=str))
        candidates = [Candidate(values, experiment.recipe("+".join(names), values)) for values in params]
        yield "".join(method.lower().split()) + (f" ({shown})" if shown else ""), candidates


def _distinct(experiment: Experiment, rows: list[tuple[str, list[Candidate]]], sources: int) -> list[Row]:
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
            rungs = ladder(len(own), epochs, asha.grace_epochs or max(1, epochs // 10), asha.reduction_factor)
        distinct.append(Row(label, list(own.values()), rungs))
    return distinct


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
