"""Gives each planned trial its data and its identity."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from orchestrator.data.names import name_key
from orchestrator.data.prepare import Decode, Prepared, PreparedDomain
from orchestrator.planning.folds import Fold
from orchestrator.planning.plan import Plan
from orchestrator.state.records import Bracket, DomainRecord, PlannedTrial, Rule
from ssel.encoders import EncoderChoice, weights_identity
from ssel.errors import InputError
from ssel.recipe import Recipe

# Raise it when the loop, the split or the augmentation makes the same settings train differently.
PROTOCOL_VERSION = 1


@dataclass(frozen=True, eq=False)
class TrialSpec:
    recipe: Recipe
    seed: int
    sources: Prepared
    targets: Prepared
    weights: str  # identifies the encoder's starting weights
    selection: Rule = "source"
    left_out: Prepared = field(default_factory=dict)  # the source that an inner training is scored on

    @property
    def domains(self) -> Prepared:
        return self.sources | self.targets | self.left_out

    def without(self, source: str) -> "TrialSpec":
        rest = {name: domain for name, domain in self.sources.items() if name != source}
        return replace(self, sources=rest, left_out={source: self.sources[source]})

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
        settings = self.recipe.settings(len(self.sources)) | {
            "protocol": PROTOCOL_VERSION,
            "weights": self.weights,
            "seed": self.seed,
            "sources": _fingerprints(self.sources),
            "targets": _fingerprints(self.targets),
        }
        settings |= {"selection": self.selection} if self.selection != "source" else {}
        return settings | ({"left_out": _fingerprints(self.left_out)} if self.left_out else {})

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.settings(), sort_keys=True).encode()).hexdigest()[:16]


def _fingerprints(domains: Prepared) -> dict[str, str]:
    return {name: domain.record.fingerprint for name, domain in domains.items()}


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
    selection = plan.experiment.grid.selection

    def add(spec: TrialSpec) -> str:
        if specs.setdefault(trial_id := spec.id, spec) is not spec:
            raise InputError(f"{name} holds the same images as an earlier dataset. Drop one of them.")
        return trial_id

    @cache
    def shared(dataset: str, fold: Fold) -> dict[str, int]:
        domains = next(iter(prepared[dataset].values()))
        seen = np.concatenate([domains[source].as_source().keys for source in fold.sources])
        return {own: int(np.isin(domains[own].as_target().keys, seen).sum()) for own in fold.targets}

    brackets = []
    for part, fold, row, seed in plan.brackets():
        name, planned = part.dataset.name, []
        for candidate in row.candidates:
            recipe = candidate.recipe
            domains = prepared[name][recipe.kept_side]
            sources, targets = (
                {own: domains[own] for own in names} for names in (fold.sources, fold.targets)
            )
            spec = TrialSpec(
                recipe, seed, sources, targets, weights_identity(recipe.encoder_choice), selection
            )
            planned.append(
                PlannedTrial(
                    id=add(spec),
                    params=candidate.params,
                    epochs=recipe.train.epochs,
                    warm_epochs=candidate.warm_epochs,
                    tests_last_epoch=recipe.tests_last_epoch,
                    inner=[add(spec.without(own)) for own in sources if selection == "leave_one_out"],
                )
            )
        brackets.append(
            Bracket(
                dataset=name,
                sources=list(fold.sources),
                target=fold.label,
                method=row.label,
                seed=seed,
                rungs=row.rungs,
                trials=planned,
                epoch_images=part.epoch_steps(recipe, fold) * recipe.train.step_images(part.source_count),
                targets=list(fold.targets),
                names_source=fold.names_source,
                shared=shared(name, fold),
                adaptation=row.adapts,
                selection=selection,
            )
        )
    return Trials(specs, brackets, datasets)
