"""The training step on this machine's GPU or CPU, without Ray: python -m benchmarks.step [--data PACS]"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import ssel
from benchmarks.measure import baseline, measure, print_table, steady
from ssel import residency
from ssel.checkpoint import Progress
from ssel.images import decode
from ssel.store import ImageStore
from ssel.winograd import use_winograd

ON_GPU = torch.cuda.is_available()
EPOCHS, STEPS = (5, 100) if ON_GPU else (13, 1)
IMAGES_PER_DOMAIN = 2000 if ON_GPU else 70
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def write_noise(folder: Path) -> Path:
    """JPEGs of PACS's size, for a machine that has no dataset."""
    rng = np.random.default_rng(0)
    for number in range(4 * IMAGES_PER_DOMAIN):
        path = folder / f"domain{number % 4}" / f"class{number % 7}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).resize((227, 227)).save(path)
    return folder


def load_domain(folder: Path, side: int) -> ssel.Domain:
    paths = sorted(folder.glob("*/*"))
    paths = paths[:: max(len(paths) // IMAGES_PER_DOMAIN, 1)]
    rows, labels = (
        np.arange(len(paths)),
        np.unique([path.parent.name for path in paths], return_inverse=True)[1],
    )
    keys = np.random.default_rng(list(folder.name.encode())).integers(2**63, size=len(paths), dtype=np.uint64)
    return ssel.Domain(ImageStore.of([decode(path.read_bytes(), side) for path in paths]), rows, labels, keys)


def time_tuned(data: Path, encoder: str, variant: str) -> dict[str, Any]:
    """Epochs of `fit` alternate with as many bare passes, so that both meet the same machine."""
    hardware = ssel.Hardware.detect(
        precision="fp32" if variant == "fp32" else "auto", compiles=variant == "compiled"
    )
    if variant == "prefetched":
        residency.RESIDENT_SHARE = 0
    train = ssel.TrainConfig(epochs=EPOCHS, steps_per_epoch=STEPS, image_size=224, lr=1e-3)
    recipe = ssel.Recipe(encoder=encoder, pretrained=False, train=train)
    sources = {folder.name: load_domain(folder, recipe.kept_side) for folder in _domains(data)[1:]}
    count = train.step_images(len(sources))
    network, bare_rates = recipe.build(7, len(sources), hardware).network.train(), []
    use_winograd(network)
    images = torch.rand(count, 3, 224, 224).to(
        hardware.device, hardware.dtype, memory_format=hardware.memory_format
    )

    def time_bare_passes(_: Progress) -> None:
        started = time.perf_counter()
        for _step in range(STEPS):
            network.zero_grad()
            (loss := network.run(images, hardware)[1].logits.square().mean()).backward()
        loss.item()
        bare_rates.append(STEPS * count / (time.perf_counter() - started))

    seconds = ssel.fit(sources, recipe, hardware=hardware, on_epoch=time_bare_passes).progress.train_seconds
    return hardware.describe() | {
        "rate": steady([STEPS * count / own for own in seconds]),
        "of_bare": steady(
            [STEPS * count / own / bare for own, bare in zip(seconds, bare_rates, strict=True)]
        ),
        "gpu_gib": torch.cuda.max_memory_allocated() / 2**30 if ON_GPU else 0.0,
    }


def _domains(data: Path) -> list[Path]:
    return sorted(folder for folder in data.iterdir() if folder.is_dir())


def step(data: Path, encoder: str = "resnet18") -> None:
    options = {
        "encoder": encoder,
        "scratch": True,
        "speed_only": True,
        "epochs": 3 if ON_GPU else 5,
        "steps_per_epoch": STEPS,
    }
    baselines = {"baseline": None} | (
        {} if ON_GPU else {"baseline, keeping freed memory": os.environ | KEEP_FREED_MEMORY}
    )
    rows: list[dict[str, Any]] = []
    for name, environment in baselines.items():
        run = baseline(data, _domains(data)[0].name, environment, **options)
        rate = steady(run.answer["images_per_s"])
        rows.append({"path": name, "images/s": rate, "of the bare pass": "", "peak GiB": run.peak_gib})
    on_cpu = ["tuned", *["fp32"] * (ssel.Hardware.detect("cpu").precision != "fp32")]
    for variant in ["resident", "prefetched", "compiled"] if ON_GPU else on_cpu:
        run = measure(
            [sys.executable, "-m", "benchmarks.step", "--data", data, "--encoder", encoder, "--only", variant]
        )
        own = run.answer
        name = f"ssel.fit, {own['precision']}" + (
            f", {variant}, {own['gpu_gib']:.1f} GiB of GPU" if ON_GPU else ""
        )
        share = f"{own['of_bare']:.0%}"
        rows.append(
            {"path": name, "images/s": own["rate"], "of the bare pass": share, "peak GiB": run.peak_gib}
        )
    ratios = [row | {"x baseline": row["images/s"] / rows[0]["images/s"]} for row in rows]
    print_table(f"Step: {encoder} on {own['device']}, torch {torch.__version__}", ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="<domain>/<class>/<image>; default: generated JPEGs")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(time_tuned(arguments.data, arguments.encoder, arguments.only)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            step(
                arguments.data.resolve() if arguments.data else write_noise(Path(scratch)), arguments.encoder
            )
