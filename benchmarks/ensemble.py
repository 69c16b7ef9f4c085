"""Ensembles of two whole models, from a run's stored logits: python -m benchmarks.ensemble DIR

The first seed is paired with the second, the third with the fourth, and so on.
"""

import argparse
from statistics import fmean

import numpy as np

from benchmarks.measure import print_table
from orchestrator.commands.parts import open_run
from orchestrator.report.intervals import BySeed, estimate
from orchestrator.report.outputs import read_outputs
from orchestrator.report.study import Row, find_studies, name_runs
from orchestrator.state.grid import Grid
from ssel.metrics import accuracy


def paired_accuracies(row: Row) -> dict[str, BySeed]:
    """By column, with their mean last, and then by the pair's first seed."""
    outputs = {(own.column, own.seed): read_outputs(own) for own in row.selected}
    seeds = sorted(row.by_seed)

    def joint_accuracy(column: str, pair: tuple[int, int]) -> float:
        first, second = (outputs[column, seed] for seed in pair)
        if not (first and second):
            raise SystemExit(f"{row} has no readable logits for {column} with the seeds {pair}.")
        if not np.array_equal(first.keys, second.keys):
            raise SystemExit(f"The seeds {pair} of {row} were scored on different images.")
        return accuracy(first.logits + second.logits, first.labels)

    pairs = [*zip(seeds[::2], seeds[1::2], strict=False)]
    cells: dict[str, BySeed] = {
        own: {pair[0]: joint_accuracy(own, pair) for pair in pairs} for own in row.columns
    }
    return cells | {"mean": {seed: fmean(own[seed] for own in cells.values()) for seed, _ in pairs}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the --out of a run that holds out domains")
    folder = open_run(parser.parse_args().folder)
    for study in find_studies(name_runs([Grid(folder, folder.read())])):
        if not study.holds_out:
            parser.error("each seed of this run validates on other images")
        rows = [
            {"two of": str(row)}
            | {name: str(estimate(own) or "needs 2 seeds") for name, own in paired_accuracies(row).items()}
            for row in study.trained
        ]
        print_table(study.name, rows)
