"""Means over seeds, and differences paired by seed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

LEVEL = 0.95
NO_SPREAD = 1e-12

BySeed = Mapping[int, float]


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


@dataclass(frozen=True)
class Estimate:
    mean: float
    stderr: float | None  # None with one seed
    n: int

    def __str__(self) -> str:
        return percent(self.mean) + ("" if self.stderr is None else f" ± {percent(self.stderr)}")


def estimate(by_seed: BySeed) -> Estimate | None:
    if not (values := list(by_seed.values())):
        return None
    stderr = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return Estimate(fmean(values), stderr, len(values))


@dataclass(frozen=True)
class Difference:
    mean: float
    n: int
    interval: tuple[float, float] | None = None  # None if the seeds show no spread to judge by
    p_value: float = 1.0

    @property
    def is_clear(self) -> bool:
        return self.p_value < 1 - LEVEL


def paired(ours: BySeed, theirs: BySeed) -> Difference | None:
    """Student's paired t-test, over the seeds that both have."""
    from scipy.special import stdtr, stdtrit  # `ssel status` needs only means

    if not (gap := estimate({seed: own - theirs[seed] for seed, own in ours.items() if seed in theirs})):
        return None
    if gap.stderr is None or gap.stderr < NO_SPREAD:
        return Difference(gap.mean, gap.n)
    reach = float(stdtrit(gap.n - 1, (1 + LEVEL) / 2)) * gap.stderr
    p_value = 2 * float(stdtr(gap.n - 1, -abs(gap.mean) / gap.stderr))
    return Difference(gap.mean, gap.n, (gap.mean - reach, gap.mean + reach), p_value)


def corrected(differences: Sequence[Difference]) -> list[Difference]:
    """Holm (1979). Without it, one of twenty methods that do nothing would seem to differ."""
    tested = sorted((own.p_value, place) for place, own in enumerate(differences) if own.interval)
    result, floor = list(differences), 0.0
    for rank, (p_value, place) in enumerate(tested):
        floor = max(floor, min(1.0, p_value * (len(tested) - rank)))
        result[place] = replace(result[place], p_value=floor)
    return result
