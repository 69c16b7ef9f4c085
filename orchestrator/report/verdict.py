"""Which method to believe, in words."""

from typing import Literal, NamedTuple

from orchestrator.report.intervals import LEVEL, Difference, percent
from orchestrator.report.study import Row, Study
from orchestrator.wording import counted, some

Tone = Literal["better", "worse", "noise", "unknown"]


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    reason: str


def points(gap: float) -> str:
    return f"{100 * gap:+z.1f}".replace("-", "\N{MINUS SIGN}")


def span(interval: tuple[float, float]) -> str:
    return " to ".join(map(points, interval))


def reading(difference: Difference) -> tuple[Tone, str]:
    if difference.interval is None:
        return "unknown", "one seed: no claim" if difference.n == 1 else "no spread: no claim"
    if difference.is_clear:
        return ("better", "better") if difference.mean > 0 else ("worse", "worse")
    return "noise", "within the noise"


def verdict(study: Study) -> Verdict:
    if not study.holds_out:
        return Verdict(
            "unknown",
            "No domain was held out.",
            "Source validation chose these models, so it overstates their accuracy and says nothing about "
            "a new domain. The command ssel export gives the model.",
        )
    found = _comparison(study) if study.differences else _single(study)
    cautions = [
        *["Provisional: some results are missing."] * study.is_partial,
        *["Oracle selection has read target labels, so these figures are too high."]
        * study.baseline.is_oracle,
    ]
    return found._replace(reason=" ".join([found.reason, *cautions]))


def _single(study: Study) -> Verdict:
    for row in study.ranked:
        if row.mean:
            lacks_rival = sum(map(study.is_rival, study.rows)) < 2
            why = (
                "There is no row to rank it against"
                if lacks_rival
                else "No seed pairs a row with the baseline"
            )
            headline = f"{row} reaches {row.mean}% on held-out domains."
            return Verdict("unknown", headline, f"From {counted(row.mean.n, 'seed')}. {why}.")
    return Verdict("unknown", "There is no result to compare yet.", "No seed has every held-out domain.")


def _comparison(study: Study) -> Verdict:
    baseline, differences = study.baseline, study.differences
    winners = [row for row, own in differences.items() if reading(own)[0] == "better"]
    losers = [row for row, own in differences.items() if reading(own)[0] == "worse"]
    judged = [row for row, own in differences.items() if own.interval]
    leader = max(winners or judged or differences, key=lambda row: differences[row].mean)
    gap = differences[leader]
    stands = f"{leader} is {percent(abs(gap.mean))} points {'below' if gap.mean < 0 else 'above'} {baseline}"
    if gap.interval is None:
        seen = f"{stands}. Run more seeds."
        if gap.n == 1:
            return Verdict("unknown", "One seed cannot tell a difference from noise.", seen)
        return Verdict("unknown", "Every seed gave the same difference, so there is no interval.", seen)
    evidence = f"{LEVEL:.0%} interval {span(gap.interval)}, paired over {gap.n} seeds"
    if winners:
        peers = [row for row, own in study.against(leader).items() if reading(own)[0] != "worse"]
        tie = _listed("It is not clearly ahead of", [row for row in peers if row is not baseline])
        return Verdict(
            "better", f"{leader} beats {baseline} by {percent(gap.mean)} points.", f"{evidence}.{tie}"
        )
    closest = f"{stands} ({evidence})."
    if len(losers) == len(differences):
        beats_all = 1 < len(losers) == sum(map(study.is_rival, study.rows)) - 1
        beaten = "every other method" if beats_all else some(map(str, losers), 4)
        return Verdict("worse", f"The baseline, {baseline}, beats {beaten}.", closest)
    headline = (
        f"The difference between {leader} and {baseline} is within the noise."
        if len(differences) == 1
        else f"No method beats {baseline} by more than the noise."
    )
    if gap.interval[0] > 0:
        closest += f" Among {len(judged)} comparisons, that can still be luck."
    return Verdict("noise", headline, closest + _listed("Clearly worse:", losers))


def _listed(opening: str, rows: list[Row]) -> str:
    return f" {opening} {some(map(str, rows), 4)}." if rows else ""
