"""Expands an experiment's methods, `compare` and `search` into table rows and their candidates."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from orchestrator.planning.experiment import Experiment
from orchestrator.planning.space import Space
from orchestrator.settings.distributions import Choice, Distribution
from orchestrator.settings.expressions import Expression
from orchestrator.settings.reading import varied
from orchestrator.state.asha import Rung, ladder
from ssel.errors import InputError
from ssel.recipe import Recipe
from ssel.registry import find_method, parse_methods


@dataclass(frozen=True)
class Candidate:
    params: dict[str, Any]  # its values from search and compare
    recipe: Recipe

    @property
    def warm_epochs(self) -> int:
        """None of these can be the tested one."""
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

    @property
    def adapts(self) -> bool:
        return self.candidates[0].recipe.adapts


def rows_of(experiment: Experiment) -> Rows:
    return [row for method in experiment.grid.methods for row in _rows(experiment, method)]


def _rows(experiment: Experiment, method: str) -> Iterator[tuple[str, list[Candidate]]]:
    paths = [part.strip() for part in method.split("+")]
    others = experiment.methods.keys() - {cls.name for cls, _ in parse_methods(method)}
    axes = {key: values for key, values in experiment.compare.items() if _section(key) not in others}
    for values in product(*axes.values()):
        compared = varied(dict(zip(axes, values, strict=True)))
        space = _space(experiment, others, compared)
        params = [compared | searched for searched in space.candidates(experiment.is_random)]
        params.sort(key=lambda own: json.dumps(own, sort_keys=True, default=str))
        candidates = [Candidate(own, experiment.recipe("+".join(paths), own)) for own in params]
        shown = ", ".join(f"{key}={_plain(value)}" for key, value in compared.items())
        label = "+".join(find_method(path).cls.name for path in paths) + (f" ({shown})" if shown else "")
        if len({own.recipe.adapts for own in candidates}) > 1:
            raise InputError(f"Only some candidates of {label} see the target. Move that key to compare.")
        if len({own.recipe.train.select_by for own in candidates}) > 1:
            raise InputError("Candidates are ranked by one metric. Move train.select_by to compare.")
        yield label, candidates


def _space(experiment: Experiment, others: set[str], compared: Mapping[str, Any]) -> Space:
    """A row meets only its own methods' options."""

    def applies(own: Distribution) -> bool:
        return not (isinstance(own, Expression) and others & {*map(_section, own.names)})

    axes = {key: own for key, own in experiment.distributions.items() if _section(key) not in others}
    axes = {key: own for key, own in axes.items() if applies(own)}
    if experiment.grid.sampling.method_ranges:
        choices = [
            {key: value} for key, own in axes.items() if isinstance(own, Choice) for value in own.values
        ]
        taken = {*experiment.fixed, *compared, *axes}.union(*map(varied, choices))
        axes |= {
            key: experiment.distribution(key, written)
            for name in experiment.methods.keys() - others
            for option, written in experiment.methods[name].ranges.items()
            if (key := f"{name}.{option}") not in taken
        }
    return Space(
        dict(sorted(axes.items())),
        [*filter(applies, experiment.constraints)],
        experiment.defaults | experiment.fixed | dict(compared),
        {key for key in axes if _section(key) in experiment.methods},
        experiment.integer_keys,
        experiment.grid.sampling,
    )


def distinct(experiment: Experiment, rows: Rows, sources: int) -> list[Row]:
    """Candidates of a row that would train alike become one."""
    owners: dict[str, int] = {}
    found = []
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
        # Pruning reads source validation, which says nothing for another rule or for an adaptation.
        if (asha := experiment.grid.pruning) and not candidates[0].recipe.adapts:
            epochs = min(candidate.recipe.train.epochs for candidate in own.values())
            grace = max(asha.grace_epochs or epochs // 10, *(c.warm_epochs + 1 for c in own.values()))
            rungs = ladder(len(own), epochs, grace, asha.reduction_factor)
        found.append(Row(label, list(own.values()), rungs))
    return found


def _section(key: str) -> str:
    return key.partition(".")[0]


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
