"""Whole commands, from the prompt to the table."""

import re
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.data import domains_of, subset
from benchmarks.measure import Measured, baseline, print_table, ssel, steady, trial_rate

HEAD_COUNTS = [2, 3, 4, 5]
FROZEN = {"encoder": "vit_small_patch14_dinov2", "train.freeze_encoder": True}


def throughput(data: Path, scratch: Path) -> None:
    """One trial on the whole dataset."""
    target = domains_of(data)[0]
    plain = baseline(data, target, epochs=3, steps_per_epoch=3, speed_only=True)
    settings = {"datasets": data, "targets": target, "seeds": 1, "ssel.heads": 2}
    ours = ssel("run", settings | {"train.epochs": 2, "train.steps_per_epoch": 33}, "--out", scratch)
    rates = steady(plain.answer["images_per_s"]), trial_rate(scratch)
    rows = [
        {"command": name, "images/s": rate, "x baseline": rate / rates[0], "peak GiB": run.peak_gib}
        for name, rate, run in zip(("baseline", "ssel run"), rates, (plain, ours), strict=True)
    ]
    print_table("Throughput", rows)
    result = pd.read_csv(scratch / "results.csv").iloc[0]
    print(
        f"\nSource validation {result.val_acc:.1%}, {target} {result.test_acc:.1%}, in {ours.seconds:.0f} s."
    )


def grid(data: Path, scratch: Path) -> None:
    """On 6 images a class and domain: 10 epochs of one step, 2 held-out domains, 1 seed."""
    small, targets = subset(data, scratch / "data", per_class=6), domains_of(data)[:2]
    settings = {
        "datasets": small,
        "targets": targets,
        "seeds": 1,
        "train.epochs": 10,
        "train.steps_per_epoch": 1,
    }
    settings |= {"shard_cache": scratch / "shards"}
    estimated, ours = _estimate(settings), ssel("run", settings, "--out", scratch / "out")
    trials = [
        baseline(small, t, heads=heads, epochs=10, steps_per_epoch=1)
        for t, heads in product(targets, HEAD_COUNTS)
    ]
    plain_s = sum(trial.seconds for trial in trials)
    rows: list[dict[str, Any]] = [
        {
            "command": "baseline",
            "seconds": plain_s,
            "x baseline": 1.0,
            "peak GiB": max(t.peak_gib for t in trials),
        },
        {
            "command": "ssel run",
            "seconds": ours.seconds,
            "x baseline": plain_s / ours.seconds,
            "peak GiB": ours.peak_gib,
        },
    ]
    print_table("Pruned grid", rows)
    _print_estimate(estimated, ours)


def frozen(data: Path, scratch: Path) -> None:
    """120 trials of 30 epochs on DINOv2-S, after a first command has cached the features."""
    settings = FROZEN | {"datasets": data}
    ssel("run", settings | {"seeds": 1, "ssel.heads": 2, "train.epochs": 1}, "--out", scratch / "features")
    settings |= {"seeds": 10, "search.ssel.heads": HEAD_COUNTS[:3]}
    estimated, ours = _estimate(settings), ssel("run", settings, "--out", scratch / "out")
    results = pd.read_csv(scratch / "out" / "results.csv")
    row = {
        "trials": len(results),
        "epochs": results.epochs.sum(),
        "seconds": ours.seconds,
        "peak GiB": ours.peak_gib,
    }
    print_table("Frozen encoder", [row | {"held-out %": 100 * results.query("selected").test_acc.mean()}])
    _print_estimate(estimated, ours)


def overhead(data: Path, scratch: Path) -> None:
    """Trials that train almost nothing, so that their time is the orchestrator's."""
    small = subset(data, scratch / "data", per_class=3)
    settings = {"datasets": small, "encoder": "small_cnn", "train.image_size": 16, "train.batch_size": 2}
    settings |= {"train.epochs": 3, "train.steps_per_epoch": 1}
    rows = []
    for name, seeds in [("decodes", 1), ("few", 1), ("many", 30)]:
        run = ssel("run", settings | {"seeds": seeds}, "--out", scratch / name)
        trials = len(pd.read_csv(scratch / name / "results.csv"))
        rows.append({"trials": trials, "seconds": run.seconds, "driver's peak GiB": run.own_peak_gib})
    print_table("Overhead", rows[1:])
    actors = int(re.findall(r"Up to (\d+)", run.output)[0])
    each_s = (rows[2]["seconds"] - rows[1]["seconds"]) / (rows[2]["trials"] - rows[1]["trials"])
    print(
        f"\nOne more trial: {each_s:.2f} s of wall time, {each_s * actors:.2f} s on one of {actors} actors."
    )


def _estimate(settings: dict[str, Any]) -> float:
    return float(re.findall(r"hours \(([\d,]+) s\)", ssel("estimate", settings).output)[0].replace(",", ""))


def _print_estimate(estimated_s: float, run: Measured) -> None:
    print(
        f"\nssel estimate: {estimated_s:.0f} s, {estimated_s / run.seconds - 1:+.0%} from the run.",
        flush=True,
    )
