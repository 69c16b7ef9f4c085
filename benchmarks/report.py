"""The report of the paper's grid, from made-up records of the real sizes."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.measure import measure, print_table
from orchestrator.data.known import BENCHMARKS
from orchestrator.state.asha import ladder
from orchestrator.state.grid import BracketState
from orchestrator.state.records import (
    Bracket,
    DomainRecord,
    PlannedTrial,
    RunFolder,
    RunRecord,
    Score,
    TrialRecord,
    write_record,
    write_rows,
)
from ssel.metrics import accuracy

Datasets = Mapping[str, tuple[Mapping[str, int], Sequence[str]]]  # images by domain, and the classes

STEPS_PER_EPOCH = 7


def write_records(
    path: Path,
    datasets: Datasets,
    skills: Mapping[str, float],
    *,
    seeds: int,
    epochs: int,
    head_counts: Sequence[int] = (2, 3, 4, 5),
) -> RunFolder:
    """A finished run with a row for each of `skills`, which say how far the right logit stands out."""
    folder, rng = RunFolder(path), np.random.default_rng(0)
    brackets: list[Bracket] = []
    for seed, (dataset, (sizes, classes)), method in product(range(seeds), datasets.items(), skills):
        for place, target in enumerate(sizes):
            params = [{"ssel.heads": own} for own in head_counts] if method == "ssel" else [{}]
            trials = [
                PlannedTrial(id=f"{len(brackets)}-{n}", params=own, epochs=epochs)
                for n, own in enumerate(params)
            ]
            bracket = Bracket(
                dataset=dataset,
                sources=[own for own in sizes if own != target],
                target=target,
                method=method,
                seed=seed,
                rungs=ladder(len(trials), epochs, max(epochs // 10, 1), 2),
                trials=trials,
                epoch_images=1,
            )
            brackets.append(bracket)
            while due := [own for own in BracketState(folder, bracket).trials if own.verdict.until_epoch]:
                for trial in due:
                    _write_curves(folder, trial.planned, trial.record, trial.verdict.until_epoch or 0, rng)
                    if trial.verdict.until_epoch == epochs:
                        skill = skills[method] - 0.3 * place + rng.normal(0, 0.05)
                        _write_outputs(
                            folder, trial.planned, trial.record, target, sizes[target], classes, skill, rng
                        )
                    folder.trial(trial.id).write(trial.record)
    domains = {
        dataset: {
            name: DomainRecord(
                fingerprint=name, class_counts=dict.fromkeys(classes, size // len(classes)), unreadable={}
            )
            for name, size in sizes.items()
        }
        for dataset, (sizes, classes) in datasets.items()
    }
    run = RunRecord(
        uid="uid",
        name=path.name,
        experiment={"shard_cache": str(path.parent / "shards")},
        versions={},
        datasets=domains,
        brackets=brackets,
        wandb={"project": "ssel", "entity": None},
    )
    write_record(folder.record, run)
    return folder


def _write_curves(
    folder: RunFolder, planned: PlannedTrial, record: TrialRecord, until_epoch: int, rng: np.random.Generator
) -> None:
    def weights(kind: str) -> dict[str, float]:
        heads = planned.params.get("ssel.heads", 0)
        shares = rng.dirichlet(np.arange(1, heads + 1) * 100).tolist() if heads else []
        return {f"{kind}_weight_{head}": own for head, own in enumerate(shares, 1)}

    new_epochs = range(len(record.val_curve) + 1, until_epoch + 1)
    record.val_curve += [0.9 - 0.4 / epoch + rng.normal(0, 0.01) for epoch in new_epochs]
    history = [
        {"epoch": epoch, "step": epoch * STEPS_PER_EPOCH, "val_acc": own} | weights("loss") | weights("vote")
        for epoch, own in enumerate(record.val_curve, 1)
    ]
    write_rows(folder.trial(planned.id).history, history)
    if planned.params:
        steps = range(1, until_epoch * STEPS_PER_EPOCH + 1)
        write_rows(folder.trial(planned.id).trace, [{"step": step} | weights("loss") for step in steps])


def _write_outputs(
    folder: RunFolder,
    planned: PlannedTrial,
    record: TrialRecord,
    target: str,
    size: int,
    classes: Sequence[str],
    skill: float,
    rng: np.random.Generator,
) -> None:
    labels, heads = np.arange(size) % len(classes), planned.params.get("ssel.heads", 1)
    logits = rng.standard_normal((size, len(classes)), np.float32)
    logits[np.arange(size), labels] += skill
    disagreement = 0.3 * rng.standard_normal((size, heads, len(classes)), np.float32)
    arrays: dict[str, np.ndarray] = {
        "labels": labels,
        "logits": logits,
        "keys": np.arange(size, dtype=np.int64),
    }
    arrays["head_logits"] = logits[:, None] + disagreement - disagreement.mean(axis=1, keepdims=True)
    described = {"format": "1", "classes": json.dumps(classes)}
    save_file(
        {f"test/{target}/{key}": own for key, own in arrays.items()},
        str(folder.trial(planned.id).outputs),
        described,
    )
    record.scores = {target: Score(test_acc=accuracy(logits, labels), n_test=size, n_unseen_class=0)}


def find_browser() -> str | None:
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


def open_in_browser(page: Path, *options: str) -> list[str]:
    """Loads and paints the page in headless Chromium, and returns what it wrote to the console."""
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with tempfile.TemporaryDirectory() as profile:
        command = [str(find_browser()), "--headless", "--disable-gpu", "--no-first-run", *quiet]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
        command += [
            f"--user-data-dir={profile}",
            f"--screenshot={profile}/page.png",
            "--enable-logging=stderr",
        ]
        log = subprocess.run(
            [*command, *options, page.as_uri()], capture_output=True, text=True, check=True, timeout=120
        )
    return re.findall(r":CONSOLE.*", log.stderr)


def report(data: Path, scratch: Path) -> None:
    """3 datasets, 4 held-out domains, 10 seeds and 4 head counts. Made-up images have no thumbnails."""
    known = {name: BENCHMARKS[name] for name in ("pacs", "officehome", "vlcs")}
    datasets = {name: (own.counts, [f"class {n}" for n in range(own.classes)]) for name, own in known.items()}
    folder = write_records(out := scratch / "full_grid", datasets, {"ssel": 3.0}, seeds=10, epochs=30)
    run, page = measure([sys.executable, "-m", "orchestrator", "report", out]), out / "report.html"
    row: dict[str, object] = {
        "trials": sum(len(bracket.trials) for bracket in folder.read().brackets),
        "seconds to write": run.seconds,
        "peak GiB": run.peak_gib,
        "MB": page.stat().st_size / 1e6,
    }
    if find_browser():
        started = time.monotonic()
        open_in_browser(page, "--window-size=1280,900")
        row["seconds to start Chromium and open it"] = time.monotonic() - started
    print_table("Report", [row])
