"""Gives each planned trial its data and its identity."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.data.names import name_key
from orchestrator.data.prepare import Decode, Prepared, PreparedDomain
from orchestrator.plan import Plan
from orchestrator.records import Bracket, DomainRecord, PlannedTrial
from ssel.encoders import EncoderChoice, weights_identity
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
        return sorted(
            {name for own in self.sources.values() for name in own.as_source().classes}, key=name_key
        )

    def labels(self, domain: PreparedDomain) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers.get(name, -1) for name in domain.record.class_counts])[domain.labels]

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


def check_weights(encoder: EncoderChoice, expected: str) -> None:
    if weights_identity(encoder) != expected:
        raise InputError(f"A worker node has other weights for {encoder.name} than the driver has.")


@dataclass(frozen=True)
class Trials:
    specs: dict[str, TrialSpec]
    brackets: list[Bracket]
    datasets: dict[str, dict[str, DomainRecord]]


def specify_trials(plan: Plan, decode: Decode) -> Trials:
    prepared = plan.prepare(decode)
    datasets = {
        name: {key: domain.record for key, domain in next(iter(by_side.values())).items()}
        for name, by_side in prepared.items()
    }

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
                weights_identity(recipe.encoder_choice),
            )
            if specs.setdefault(trial_id := spec.id, spec) is not spec:
                raise InputError(f"{name} holds the same images as an earlier dataset. Drop one of them.")
            planned.append(
                PlannedTrial(
                    id=trial_id,
                    params=candidate.params,
                    epochs=recipe.train.epochs,
                    warm_epochs=candidate.warm_epochs,
                )
            )
        brackets.append(
            Bracket(
                dataset=name,
                sources=list(spec.sources),
                target=target,
                method=row.label,
                seed=seed,
                rungs=row.rungs,
                trials=planned,
                epoch_images=part.epoch_steps(recipe, target) * recipe.train.step_images(part.source_count),
            )
        )
    return Trials(specs, brackets, datasets)
