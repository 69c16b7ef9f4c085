"""What a searched key's values are drawn from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from orchestrator.settings.expressions import Expression
from ssel.errors import InputError, require, unknown

SPREADS = ("uniform", "loguniform", "normal", "lognormal")
SPREAD_OPTIONS = ("step", "integer", "num")
KINDS = (*SPREADS, "categorical", "derived")
DIGITS = 6  # so that another machine's last bit gives no other trial


@dataclass(frozen=True)
class Choice:
    values: Sequence[Any]

    def at(self, quantile: float) -> Any:
        return self.values[int(quantile * len(self.values))]

    def points(self) -> Sequence[Any]:
        return self.values


@dataclass(frozen=True)
class Spread:
    kind: str
    first: float  # the least value, or the mean
    second: float  # the greatest, or the standard deviation
    step: float | None
    is_integer: bool
    num: int | None  # of points in a grid

    def at(self, quantile: float) -> float:
        try:
            return self._at(quantile)
        except OverflowError:
            raise InputError(f"The step {self.step} is too small for its {self.kind} distribution.") from None

    def _at(self, quantile: float) -> float:
        is_normal = self.kind.endswith("normal")
        if is_normal:
            value, origin = NormalDist(self.first, self.second).inv_cdf(quantile), self.first
            value, origin = (10**value, 10**origin) if self.kind == "lognormal" else (value, origin)
        elif self.kind == "loguniform":
            value, origin = self.first * (self.second / self.first) ** quantile, self.first
        else:
            value, origin = self.first + (self.second - self.first) * quantile, self.first
        low, high = (-math.inf, math.inf) if is_normal else (self.first, self.second)
        if self.step:
            steps = round((value - origin) / self.step)
            value = origin + self.step * (
                steps if is_normal else min(steps, (high - low) / self.step + 1e-9) // 1
            )
        if self.is_integer:
            return round(value) if is_normal else min(max(round(value), math.ceil(low)), math.floor(high))
        return min(max(rounded(value), low), high)

    def points(self) -> Sequence[float]:
        """The middles of `num` equally likely cells."""
        count = self.num or 3
        return [*dict.fromkeys(self.at((cell + 0.5) / count) for cell in range(count))]


Distribution = Choice | Spread | Expression


def rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def is_distribution(value: object) -> bool:
    return isinstance(value, Mapping) and any(str(key).strip().lower() in KINDS for key in value)


def parse_distribution(key: str, written: Any, *, is_integer: bool) -> Distribution:
    """`is_integer` says that the key takes whole numbers only."""
    if not isinstance(written, Mapping):
        expected = "a list of values, or a distribution such as {loguniform: [1e-4, 1e-2]}"
        require(isinstance(written, list | tuple) and len(written) > 0, key, written, expected)
        return Choice(list(written))
    own = {str(name).strip().lower(): value for name, value in written.items()}
    kind, *more = [name for name in own if name in KINDS]
    require(not more, key, written, "one distribution")
    allowed = [kind, *SPREAD_OPTIONS * (kind in SPREADS)]
    for name in own.keys() - allowed:
        raise unknown(f"option of {key}", name, allowed)
    if kind == "categorical":
        return parse_distribution(
            key, [*own[kind]] if isinstance(own[kind], list) else None, is_integer=False
        )
    if kind == "derived":
        return Expression(own[kind])

    pair, step, num = own[kind], own.get("step"), own.get("num")
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and all(map(_is_number, pair))
    if kind.endswith("normal"):
        valid = is_pair and pair[1] > 0 and (kind == "normal" or abs(pair[0]) + 10 * pair[1] < 300)
        units = ", as powers of ten" * (kind == "lognormal")
        require(valid, f"{key}.{kind}", pair, f"[mean, standard deviation]{units}")
    else:
        valid = is_pair and pair[0] <= pair[1] and (kind == "uniform" or pair[0] > 0)
        require(valid, f"{key}.{kind}", pair, "[least, greatest]" + ", both above 0" * (kind != "uniform"))
    require(step is None or (_is_number(step) and step > 0), f"{key}.step", step, "a positive number")
    require(num is None or (type(num) is int and 1 <= num <= 1000), f"{key}.num", num, "from 1 to 1000")
    is_integer = own.get("integer", is_integer)
    require(isinstance(is_integer, bool), f"{key}.integer", is_integer, "true or false")
    if is_integer and kind.endswith("uniform") and math.ceil(pair[0]) > pair[1]:
        raise InputError(f"{key} takes whole numbers, and there is none from {pair[0]} to {pair[1]}.")
    return Spread(kind, pair[0], pair[1], step, is_integer, num)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300
