"""Workloads that nothing was tuned on, through the command line, the Python call and a Ray job."""

import sys
from pathlib import Path
from typing import Any

from benchmarks.data import domains_of, subset
from benchmarks.measure import baseline, measure, overrides, print_table, ssel, steady, trial_rate
from benchmarks.ray_head import ray_head

PYTHON_CALL = "import sys, orchestrator; orchestrator.run('full_grid', sys.argv[2:], out=sys.argv[1])"
EPOCHS, BATCH_SIZE = 3, 8


def untuned(data: Path, scratch: Path, photos: Path | None) -> None:
    small = subset(data, scratch / "data", per_class=5)
    # name -> our settings, and the baseline's options if it has the model
    workloads: dict[str, tuple[dict[str, Any], dict[str, Any] | None]] = {
        "ResNet-50": ({"encoder": "resnet50", "train.steps_per_epoch": 1}, {"encoder": "resnet50.tv_in1k"}),
        "ViT-S/14": (
            {"encoder": (vit := "vit_small_patch14_dinov2"), "train.steps_per_epoch": 1},
            {"encoder": vit},
        ),
        "small_cnn, 32 px": (
            {"encoder": "small_cnn", "train.image_size": 32, "train.steps_per_epoch": 200},
            None,
        ),
        "five heads": ({"ssel.heads": 5}, {"heads": 5}),
        "two workers": ({"workers": 2}, {}),
    }
    if photos:
        workloads["photographs"] = ({"datasets": subset(photos, scratch / "photos", per_class=4)}, {})

    common: dict[str, Any] = {
        "datasets": small,
        "seeds": 1,
        "ssel.heads": 2,
        "train.lr": 1e-4,
        "train.epochs": EPOCHS,
    }
    common |= {"train.batch_size": BATCH_SIZE, "train.steps_per_epoch": 3}
    rows, all_settings = [], {}
    for name, (changes, options) in workloads.items():
        settings = all_settings[name] = common | changes
        settings["targets"] = domains_of(settings["datasets"])[0]
        plain = None
        if options is not None:
            shape = {
                "epochs": EPOCHS,
                "batch_size": BATCH_SIZE,
                "steps_per_epoch": settings["train.steps_per_epoch"],
            }
            run = baseline(
                settings["datasets"], settings["targets"], None, speed_only=True, **shape, **options
            )
            plain = steady(run.answer["images_per_s"])
        row: dict[str, Any] = {"workload": name, "baseline images/s": plain or "no such model"}
        run = ssel("run", settings, "--out", out := scratch / name / "cli")
        row |= {"CLI": _cell(out, run.seconds, plain), "CLI peak GiB": run.peak_gib}
        run = measure(
            [sys.executable, "-c", PYTHON_CALL, out := scratch / name / "python", *overrides(settings)]
        )
        rows.append((row | {"Python": _cell(out, run.seconds, plain)}, plain))

    with ray_head() as head:
        for (row, plain), (name, settings) in zip(rows, all_settings.items(), strict=True):
            command = head.job_command(*overrides(settings), "--out", out := scratch / name / "job")
            seconds = measure(command, head.environment).seconds
            row["job"] = _cell(out, seconds, plain)
    print_table(
        "Untuned workloads: images/s (x baseline), and the command's seconds", [row for row, _ in rows]
    )


def _cell(out: Path, seconds: float, plain: float | None) -> str:
    rate = trial_rate(out)
    return (
        f"{rate:,.{0 if rate > 100 else 1}f}"
        + (f" ({rate / plain:.1f}x)" if plain else "")
        + f", {seconds:.0f} s"
    )
