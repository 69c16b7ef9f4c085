"""What a preset costs, against the paper's protocol."""

from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.data import domains_of
from benchmarks.measure import baseline, print_table, ssel, steady
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.planning.plan import DatasetPlan
from orchestrator.settings.reading import read_settings
from ssel.hardware import Hardware

PRESETS = ("full_grid", "fast", "best", "foundation")


def presets(data: Path, scratch: Path) -> None:
    target = domains_of(data)[0]
    settings = {"datasets": str(data), "targets": target, "seeds": 1, "ssel.heads": 2}
    parts = {
        name: make_plan(parse_experiment(read_settings(name, settings)), need_data=True).datasets[0]
        for name in PRESETS
    }
    images, operations = zip(*map(training_cost, parts.values()), strict=True)
    rows = [
        {"preset": name, "images": count, "TFLOP": own / 1e12, "of the paper's": f"{own / operations[0]:.1%}"}
        for name, count, own in zip(PRESETS, images, operations, strict=True)
    ]
    print_table(f"Training without {target}", rows)

    rate = steady(baseline(data, target, epochs=3, steps_per_epoch=3, speed_only=True).answer["images_per_s"])
    seconds = ssel("run", settings, "--out", scratch, preset="fast").seconds
    print(
        f"\nfast: {seconds:,.0f} s. At {rate:.1f} images/s, the baseline's steps alone would take "
        f"{images[0] / rate:,.0f} s for the paper's protocol, {images[0] / rate / seconds:.1f} times as long."
    )


def training_cost(part: DatasetPlan) -> tuple[int, float]:
    """Images, and the operations of their forward and backward passes with direct convolutions."""
    (recipe,), (fold,) = part.recipes, part.folds
    hardware, train = Hardware.detect("cpu", "fp32"), recipe.train
    network = recipe.build(7, part.source_count, hardware).network.train()
    epoch_images, operations = part.epoch_steps(recipe, fold) * train.step_images(part.source_count), 0.0
    sizes = [train.size_in(epoch, recipe.image_size) for epoch in range(train.epochs)]
    for size in set(sizes):
        # The counter does not see inside the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            network(torch.rand(2, 3, size, size)).sum().backward()
        operations += counter.get_total_flops() / 2 * epoch_images * sizes.count(size)
    return train.epochs * epoch_images, operations
