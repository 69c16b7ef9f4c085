"""Turns searched keys into candidates: their whole grid, or random draws."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any, Literal

from orchestrator.settings.distributions import Choice, Distribution, Spread, rounded
from orchestrator.settings.expressions import Expression
from orchestrator.settings.reading import varied
from ssel.errors import InputError, require

MOST_TRIES = 10_000
OWN_TRIES = 1_000  # of a method's own keys alone, before the shared draw is given up
MOST_CANDIDATES = 100_000
SAMPLES = 20


@dataclass(frozen=True, kw_only=True)
class SamplingConfig:
    mode: Literal["auto", "grid", "random"] = "auto"
    samples: int | None = None
    seed: int = 0
    pool: int | None = None  # how many different draws there are of the keys that all methods have
    method_ranges: bool = False
    defaults_first: bool = False
    constraints: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("samples", "pool"):
            value = getattr(self, name)
            require(
                value is None or 1 <= value <= MOST_CANDIDATES, f"sampling.{name}", value, "from 1 to 100,000"
            )
        require(
            self.mode != "grid" or not self.samples, "sampling.samples", self.samples, "left out of a grid"
        )


@dataclass(frozen=True)
class Space:
    """One table row's."""

    axes: Mapping[str, Distribution]
    constraints: Sequence[Expression]
    fixed: Mapping[str, Any]  # every key's value where it is not searched
    method_keys: Collection[str]  # the axes that not every method has
    integers: Collection[str]
    config: SamplingConfig

    def candidates(self, is_random: bool) -> list[dict[str, Any]]:
        defaults: list[dict[str, Any]] = [{}] * self.config.defaults_first
        if is_random:
            drawn = range(len(defaults), self.config.samples or SAMPLES)
            return [*defaults, *map(self._draw, drawn)]
        if not (points := list(self._grid())):
            texts = " and ".join(own.text for own in self.constraints)
            raise InputError(f"No point of the search meets {texts}.")
        return [*defaults, *points]

    def _grid(self) -> Iterator[dict[str, Any]]:
        points = {key: own.points() for key, own in self.axes.items() if not isinstance(own, Expression)}
        if (count := math.prod(map(len, points.values()))) > MOST_CANDIDATES:
            raise InputError(f"search gives {count:,} trials; the limit is {MOST_CANDIDATES:,}.")
        for values in product(*points.values()):
            chosen = self._with_derived(dict(zip(points, values, strict=True)))
            if not self._broken(chosen):
                yield chosen

    def _draw(self, number: int) -> dict[str, Any]:
        """Only a broken constraint's keys are drawn again, and a method's own before shared ones."""
        free = {key: own for key, own in self.axes.items() if isinstance(own, Choice | Spread)}
        tries, shared_number = dict.fromkeys(free, 0), number % (self.config.pool or MOST_CANDIDATES)
        for attempt in range(MOST_TRIES):
            values = {
                key: own.at(
                    self._quantile(key, number if key in self.method_keys else shared_number, tries[key])
                )
                for key, own in free.items()
            }
            if not (broken := self._broken(chosen := self._with_derived(values))):
                return chosen
            # Constraints on shared keys alone are settled first, and so alike for every method.
            involved = min(map(self._free_keys, broken), key=lambda keys: bool(keys & {*self.method_keys}))
            if not involved:
                break
            own_keys = involved & {*self.method_keys}
            for key in own_keys if own_keys and attempt < OWN_TRIES else involved:
                tries[key] += 1
        raise InputError(f"No draw of the search meets {' and '.join(own.text for own in broken)}.")

    def _quantile(self, key: str, number: int, tries: int) -> float:
        digest = hashlib.sha256(f"{key} {self.config.seed} {number} {tries}".encode()).digest()
        return (int.from_bytes(digest[:6]) + 0.5) / 2**48

    def _with_derived(self, values: Mapping[str, Any]) -> dict[str, Any]:
        chosen = varied(values)
        derived = {key: own for key, own in self.axes.items() if isinstance(own, Expression)}
        try:
            order = [*TopologicalSorter({key: own.names for key, own in derived.items()}).static_order()]
        except CycleError as error:
            raise InputError(
                f"{' and '.join(sorted({*error.args[1]}))} cannot be derived in a circle."
            ) from None
        for key in filter(derived.__contains__, order):
            if isinstance(value := derived[key]({**self.fixed, **chosen}), float):
                require(math.isfinite(value), key, value, "a finite number")
                value = round(value) if key in self.integers else rounded(value)
            chosen[key] = value
        return chosen

    def _broken(self, chosen: Mapping[str, Any]) -> list[Expression]:
        return [own for own in self.constraints if not own({**self.fixed, **chosen})]

    def _free_keys(self, expression: Expression) -> set[str]:
        keys: set[str] = set()
        for key, own in self.axes.items():
            if any(name == key or name.startswith(f"{key}.") for name in expression.names):
                keys |= self._free_keys(own) if isinstance(own, Expression) else {key}
        return keys
