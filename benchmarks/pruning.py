"""Records unpruned learning curves, then replays them through our promotion and Ray's ASHAScheduler."""

from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import Mock

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from benchmarks.data import subset
from benchmarks.measure import print_table, ssel
from benchmarks.runs import FROZEN
from orchestrator.state.asha import Standing, decide, ladder
from orchestrator.state.grid import Grid
from orchestrator.state.records import RunFolder

Curves = Sequence[Sequence[float]]
RULES = [(1, 2), (2, 2), (3, 2), (3, 4), (5, 2), (8, 2)]  # grace epochs, reduction factor


def by_promotion(curves: Curves, grace_epochs: int, factor: int) -> list[list[int]]:
    """Each candidate's epochs. There is one outcome, since order plays no part."""
    epochs, done = len(curves[0]), [0] * len(curves)
    rungs = ladder(len(curves), epochs, grace_epochs, factor)
    while True:
        verdicts = decide(
            rungs, [Standing(c[:n], epochs, n == epochs) for c, n in zip(curves, done, strict=True)]
        )
        if not any(verdict.until_epoch for verdict in verdicts):
            return [done]
        done = [verdict.until_epoch or reached for verdict, reached in zip(verdicts, done, strict=True)]


def by_stopping(curves: Curves, grace_epochs: int, factor: int) -> list[list[int]]:
    """Each candidate's epochs, for every order in which the candidates can run one after another."""
    epochs, outcomes = len(curves[0]), []
    for order in permutations(range(len(curves))):
        scheduler = ASHAScheduler("epoch", "best", "max", epochs, grace_epochs, factor)
        done = [0] * len(curves)
        for number in order:
            scheduler.on_trial_add(Mock(), trial := Mock(trial_id=str(number)))
            for done[number] in range(1, epochs + 1):
                result = {"epoch": done[number], "best": max(curves[number][: done[number]])}
                if scheduler.on_trial_result(Mock(), trial, result) == TrialScheduler.STOP:
                    break
        outcomes.append(done)
    return outcomes


def replay(title: str, out: Path) -> None:
    brackets = Grid(RunFolder(out), RunFolder(out).read()).brackets

    def outcome(rule: Any, grace_epochs: int, factor: int) -> list[float]:
        """Means over brackets and orders: epochs, and the winner's validation and held-out accuracy."""
        seen = []
        for state in brackets:
            curves = [trial.record.val_curve for trial in state.trials]
            for done in rule(curves, grace_epochs, factor):
                finished = [
                    trial.record for trial, n in zip(state.trials, done, strict=True) if n == len(curves[0])
                ]
                winner = max(finished, key=lambda record: max(record.val_curve))
                seen.append((sum(done), max(winner.val_curve), winner.scores[state.bracket.target].test_acc))
        return [fmean(column) for column in zip(*seen, strict=True)]

    unpruned, rows = outcome(by_promotion, 10**9, 2), []
    for grace_epochs, factor in RULES:
        row: dict[str, Any] = {"grace, factor": f"{grace_epochs}, {factor}"}
        for name, rule in {"promotion": by_promotion, "Ray": by_stopping}.items():
            epochs, validation, held_out = outcome(rule, grace_epochs, factor)
            row[f"{name}: saved"] = f"{1 - epochs / unpruned[0]:.0%}"
            row[f"{name}: validation"] = f"{100 * (validation - unpruned[1]):+.2f}"
            row[f"{name}: held-out"] = f"{100 * (held_out - unpruned[2]):+.2f}"
        rows.append(row)
    print_table(
        f"Pruning, {title}: {len(brackets)} brackets, unpruned {unpruned[1]:.1%} and {unpruned[2]:.1%}", rows
    )


def pruning(data: Path, scratch: Path) -> None:
    small = {
        "datasets": subset(data, scratch / "data", per_class=50),
        "encoder": "small_cnn",
        "train.image_size": 32,
    }
    recorded = {"frozen DINOv2-S": FROZEN | {"datasets": data}, "small_cnn from scratch": small}
    for title, settings in recorded.items():
        ssel("run", settings | {"seeds": 3, "asha": False, "wandb": False}, "--out", scratch / title)
        replay(title, scratch / title)
