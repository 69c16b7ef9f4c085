"""ASHA by promotion (Li et al., 2020), as a function of a bracket's source-validation curves alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Status = Literal["finished", "pruned", "failed", "pending"]


class Rung(NamedTuple):
    epoch: int
    keep: int  # how many candidates go on


@dataclass(frozen=True)
class Standing:
    curve: Sequence[float]  # val_acc of each epoch so far
    epochs: int  # of a whole run
    finished: bool = False
    failed: bool = False
    warm_epochs: int = 0  # which say nothing about the candidate
    tested: float | None = None  # the val_acc of the tested weights, which need not be the curve's best


@dataclass(frozen=True)
class Verdict:
    status: Status
    until_epoch: int | None = None  # set if the candidate can train now
    selected: bool = False


def ladder(candidates: int, epochs: int, grace_epochs: int, reduction_factor: int) -> list[Rung]:
    rungs, epoch = [], grace_epochs
    while candidates > 1 and epoch < epochs:
        candidates = math.ceil(candidates / reduction_factor)
        rungs.append(Rung(epoch, candidates))
        epoch *= reduction_factor
    return rungs


def decide(rungs: Sequence[Rung], standings: Sequence[Standing]) -> list[Verdict]:
    """A candidate passes or fails a rung only once no missing score could change that.

    So the outcome is that of complete rungs, whatever the order of arrival. A failed candidate leaves
    every rung, which lets the next best move up. Ties go to the earlier candidate.
    """
    possible = {number for number, standing in enumerate(standings) if not standing.failed}
    certain = set(possible)  # those known to reach the next rung
    until_epoch: dict[int, int] = {}
    for epoch, keep in rungs:
        ranks = {n: _rank(standings, n, epoch) for n in possible if len(standings[n].curve) >= epoch}
        until_epoch |= dict.fromkeys(certain - ranks.keys(), epoch)
        perhaps_ahead, surely_ahead = len(possible) - len(ranks), 0
        promoted = set()
        for number in sorted(ranks, key=ranks.__getitem__):
            if surely_ahead >= keep:
                possible.remove(number)
            elif number in certain and perhaps_ahead < keep:
                promoted.add(number)
            perhaps_ahead += 1
            surely_ahead += number in certain
        certain = promoted
    until_epoch |= {number: standings[number].epochs for number in certain}

    finished = [number for number, standing in enumerate(standings) if standing.finished]
    is_closed = possible <= set(finished)
    final = {
        n: max(standings[n].curve) if (tested := standings[n].tested) is None else tested for n in finished
    }
    winner = max(final, key=final.__getitem__) if is_closed and finished else None

    def verdict(number: int) -> Verdict:
        if standings[number].finished:
            return Verdict("finished", selected=number == winner)
        if standings[number].failed:
            return Verdict("failed")
        return Verdict("pending", until_epoch.get(number)) if number in possible else Verdict("pruned")

    return [verdict(number) for number in range(len(standings))]


def _rank(standings: Sequence[Standing], number: int, epoch: int) -> tuple[float, int]:
    """By the best epoch so far, since that is the one that would be tested."""
    return -max(standings[number].curve[standings[number].warm_epochs : epoch]), number


def epochs_left(rungs: Sequence[Rung], standings: Sequence[Standing]) -> int:
    """How much a bracket has still to train if nothing more fails."""
    alive = [standing for standing in standings if not standing.failed]
    done = [len(standing.curve) for standing in alive]
    left, start, count = 0, 0, len(alive)
    for epoch, keep in rungs:
        furthest = sorted(done, reverse=True)[:count]
        left += sum(max(epoch - max(epochs, start), 0) for epochs in furthest)
        start, count = epoch, keep
    leaders = sorted(alive, key=lambda standing: (len(standing.curve), standing.epochs), reverse=True)[:count]
    return left + sum(standing.epochs - max(len(standing.curve), start) for standing in leaders)


def planned_epochs(rungs: Sequence[Rung], epochs: Sequence[int]) -> int:
    return epochs_left(rungs, [Standing([], total) for total in epochs])
