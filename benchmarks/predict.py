"""`ssel predict` against a plain loop with the same ResNet-18. Both are timed as whole commands."""

import random
import resource
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.measure import CHECKOUT, measure, print_table
from ssel.classifier import CPU, Classifier
from ssel.config import TrainConfig
from ssel.encoders import build_encoder
from ssel.model_card import ModelCard
from ssel.recipe import Recipe

IMAGES = 2000
CLASSES = 7


def _write_models(scratch: Path) -> None:
    """ImageNet's encoder under an untrained classifier, in the form that each side reads."""
    recipe = Recipe(method="erm", train=TrainConfig(image_size=224))
    card = ModelCard(
        classes=[*map(str, range(CLASSES))],
        image_size=recipe.image_size,
        kept_side=recipe.kept_side,
        encoder=recipe.encoder_choice.name,
    )
    model = Classifier(card)
    model.encoder.load_state_dict(build_encoder(recipe.encoder_choice, CPU).state_dict())
    (scratch / "model.safetensors").write_bytes(model.as_safetensors())
    head = model.predictor.get_submodule("linear").state_dict(prefix="fc.")
    weights = model.encoder.backbone.state_dict() | head
    # Channels-last weights would switch the plain loop to that layout.
    torch.save({name: own.contiguous() for name, own in weights.items()}, scratch / "model.pt")


def _linked(paths: Sequence[Path], folder: Path) -> Path:
    (folder / "all").mkdir(parents=True)
    for number, path in enumerate(paths):
        (folder / "all" / f"{number:06}{path.suffix}").symlink_to(path)
    return folder


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _timed(name: str, count: int, *arguments: object) -> dict[str, Any]:
    before = _cpu_seconds()
    run = measure([sys.executable, *arguments])
    return {
        "command": name,
        "images": count,
        "seconds": run.seconds,
        "CPU seconds": _cpu_seconds() - before,
        "images/s": count / run.seconds,
        "peak GiB": run.peak_gib,
    }


def predict(data: Path, scratch: Path) -> None:
    _write_models(scratch)
    paths = random.Random(0).choices(sorted(data.glob("*/*/*")), k=IMAGES)
    folders = {count: _linked(paths[:count], scratch / str(count)) for count in (IMAGES // 10, IMAGES)}
    script, plain, ours = (
        CHECKOUT / "benchmarks" / "predict_baseline.py",
        scratch / "a.csv",
        scratch / "b.csv",
    )
    rows = [_timed("plain fp32 loop", IMAGES, script, scratch / "model.pt", folders[IMAGES], plain)]
    for count, folder in folders.items():
        command = "-m", "orchestrator", "predict", scratch / "model.safetensors", folder, "--out", ours
        rows.append(_timed("ssel predict", count, *command))
    ratios = [row | {"x plain": row["images/s"] / rows[0]["images/s"]} for row in rows]
    print_table("Predict: ResNet-18 at 224 px in fp32, start-up included", ratios)
    same = (pd.read_csv(plain)["class"] == pd.read_csv(ours)["class"]).mean()
    print(f"\nThe same class for {same:.1%} of the images. The plain loop rounds resized pixels to 8 bits.")
