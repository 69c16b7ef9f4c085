"""Gives each planned trial its data and its identity."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.names import name_key
from orchestrator.plan import Plan
from orchestrator.prepare import Prepared, PreparedDomain, prepare
from orchestrator.records import Bracket, DomainRecord, PlannedTrial
from ssel.domain import VALIDATION_SHARE
from ssel.encoders import weights_identity
from ssel.errors import InputError
from ssel.recipe import Recipe

# Raise it when the loop, the split or the augmentation makes the same settings train differently.
PROTOCOL_VERSION = 1


@dataclass(frozen=True, eq=False)
class TrialSpec:
    recipe: Recipe
    seed: int
    domains: Prepared
    target: str
    weights: str  # identifies the encoder's starting weights

    @property
    def sources(self) -> Prepared:
        return {name: domain for name, domain in self.domains.items() if name != self.target}

    @property
    def classes(self) -> list[str]:
        """The sources' classes. The held-out domain has no say in them."""
        return sorted({name for domain in self.sources.values() for name in domain.class_names}, key=name_key)

    def labels(self, domain: PreparedDomain) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers.get(name, -1) for name in domain.class_names])[domain.labels]

    def settings(self) -> dict[str, Any]:
        return self.recipe.settings(len(self.sources)) | {
            "protocol": PROTOCOL_VERSION,
            "weights": self.weights,
            "seed": self.seed,
            "sources": {name: domain.record.fingerprint for name, domain in self.sources.items()},
            "targets": {self.target: self.domains[self.target].record.fingerprint},
        }

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.settings(), sort_keys=True).encode()).hexdigest()[:16]


def check_weights(encoder_arguments: tuple[str, bool, int], expected: str) -> None:
    if weights_identity(*encoder_arguments) != expected:
        raise InputError(f"A worker node has other weights for {encoder_arguments[0]} than the driver has.")


@dataclass(frozen=True)
class Trials:
    specs: dict[str, TrialSpec]
    brackets: list[Bracket]
    datasets: dict[str, dict[str, DomainRecord]]


def specify_trials(plan: Plan) -> Trials:
    """Needs Ray if an image is not in the shard cache yet."""
    cache = plan.shard_cache
    prepared, datasets = {}, {}
    for part in plan.datasets:
        name, manifest = part.dataset.name, part.dataset.manifest
        assert manifest
        prepared[name] = prepare(manifest, sorted({recipe.kept_side for recipe in part.recipes}), cache)
        datasets[name] = {key: own.record for key, own in prepared[name][part.recipes[0].kept_side].items()}

    specs: dict[str, TrialSpec] = {}
    brackets = []
    for part, target, row, seed in plan.brackets():
        name, planned = part.dataset.name, []
        for candidate in row.candidates:
            recipe = candidate.recipe
            spec = TrialSpec(
                recipe,
                seed,
                prepared[name][recipe.kept_side],
                target,
                weights_identity(*recipe.encoder_arguments),
            )
            if specs.setdefault(trial_id := spec.id, spec) is not spec:
                raise InputError(f"{name} holds the same images as an earlier dataset. Drop one of them.")
            planned.append(PlannedTrial(id=trial_id, params=candidate.params, epochs=recipe.train.epochs))
        brackets.append(
            Bracket(
                dataset=name,
                sources=list(spec.sources),
                target=target,
                method=row.label,
                seed=seed,
                rungs=row.rungs,
                trials=planned,
                epoch_images=epoch_images(recipe, [len(domain.rows) for domain in spec.sources.values()]),
            )
        )
    return Trials(specs, brackets, datasets)


def epoch_images(recipe: Recipe, source_sizes: list[int]) -> int:
    """To within the rounding of the split."""
    train = recipe.train
    steps = train.epoch_steps(round((1 - VALIDATION_SHARE) * sum(source_sizes)), len(source_sizes))
    return steps * train.step_images(len(source_sizes))
