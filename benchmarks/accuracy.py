"""Does the tuned path train as well as the fp32 baseline? The same recipe, over several seeds."""

from pathlib import Path

import pandas as pd

from benchmarks.data import domains_of, subset
from benchmarks.measure import baseline, print_table, ssel
from orchestrator.report.intervals import estimate

SEEDS = 6
RECIPE = {"epochs": 5, "image_size": 64, "steps_per_epoch": 7}


def accuracy(data: Path, scratch: Path) -> None:
    target = domains_of(data)[0]
    small = subset(data, scratch / "data", per_class=40, whole=[target])
    settings = {"datasets": small, "targets": target, "seeds": SEEDS, "ssel.heads": 2}
    ssel("run", settings | {f"train.{key}": value for key, value in RECIPE.items()}, "--out", scratch / "out")
    sides = {
        "baseline": pd.DataFrame(
            baseline(small, target, None, seed=seed, **RECIPE).answer for seed in range(SEEDS)
        ),
        "ssel run": pd.read_csv(scratch / "out" / "results.csv"),
    }
    columns = {"source validation %": "val_acc", f"{target} %": "test_acc"}
    rows = [
        {"command": name} | {title: str(estimate(dict(enumerate(side[c])))) for title, c in columns.items()}
        for name, side in sides.items()
    ]
    print_table(f"Accuracy over {SEEDS} seeds", rows)
