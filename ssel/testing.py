"""The checks that every method must pass, built in or not."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ssel.batch import TrainingBatches
from ssel.config import TrainConfig
from ssel.domain import Domain
from ssel.encoder_names import SMALL_CNN, import_timm
from ssel.functional import batch_norms
from ssel.hardware import Hardware
from ssel.loop import Fit, fit
from ssel.method import Method
from ssel.model import Model
from ssel.objective import objective
from ssel.recipe import Recipe
from ssel.registry import METHODS
from ssel.step import Stepper

CLASSES, DOMAINS, STEPS = 3, 3, 12
TRAIN = TrainConfig(epochs=3, steps_per_epoch=STEPS // 3, batch_size=8, image_size=16, lr=0.02)


def check_method(*methods: type[Method], options: Mapping[str, Mapping[str, Any]] | None = None) -> None:
    """Raises AssertionError with the cause. It starts two processes, so a script needs a `__main__` guard."""
    with TemporaryDirectory() as name:
        recipes = [_recipe(cls, options or {}, Path(name)) for cls in methods]
        for cls, recipe in zip(methods, recipes, strict=True):
            _check_step(recipe)
            _check_training(cls, recipe, Path(name, f"{cls.name}.pt"))
        _check_workers(recipes, Path(name))


def _recipe(cls: type[Method], options: Mapping[str, Mapping[str, Any]], folder: Path) -> Recipe:
    path = cls.name if METHODS.get(cls.name) is cls else f"{cls.__module__}:{cls.__qualname__}"
    recipe = Recipe(method=path, options=options, encoder=SMALL_CNN, train=TRAIN)
    if "pretrained weights" not in cls.needs:
        return recipe
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        torch.save(import_timm().create_model("test_resnet").state_dict(), folder / "weights.pt")
    return replace(recipe, encoder="test_resnet", encoder_weights=folder / "weights.pt")


def _sources() -> dict[str, Domain]:
    generator, labels = torch.Generator().manual_seed(0), torch.arange(18) % CLASSES
    sources = {}
    for number in range(DOMAINS):
        images = torch.rand(len(labels), 3, 16, 16, generator=generator) * (number + 1) / (DOMAINS + 1)
        images[torch.arange(len(labels)), :, 5 * labels] = 1
        sources[str(number)] = Domain.from_tensors(images, labels)
    return sources


def _start(recipe: Recipe, hardware: Hardware) -> tuple[Model, TrainingBatches]:
    torch.manual_seed(0)
    sources = list(_sources().values())
    model = recipe.build(CLASSES, DOMAINS, hardware, steps=STEPS, unlabelled=len(sources[0]))
    return model, TrainingBatches(
        sources, recipe.train, 16, 0, hardware, sources[0] if recipe.adapts else None
    )


def _fit(recipe: Recipe, **options: Any) -> Fit:
    sources, cpu = _sources(), Hardware.detect("cpu", "fp32")
    return fit(sources, recipe, hardware=cpu, unlabelled=sources["0"] if recipe.adapts else None, **options)


def _check_step(recipe: Recipe) -> None:
    model, batches = _start(recipe, meta := Hardware.detect("meta"))
    try:
        Stepper(model, recipe.train, meta)(next(batches.over(range(1))), 1)
    except (RuntimeError, NotImplementedError) as error:
        raise AssertionError(
            f"{recipe.method} reads a value during a step, which stalls a GPU: {error}"
        ) from error

    model, batches = _start(recipe, cpu := Hardware.detect("cpu", "fp32"))
    before = {name: own.clone() for name, own in model.eval().method_state.state_dict().items()}
    objective(model, next(batches.over(range(1))), recipe.train, cpu)
    _require_equal(before, model.method_state.state_dict(), f"{recipe.method} moves state before after_step")


def _check_training(cls: type[Method], recipe: Recipe, checkpoint: Path) -> None:
    through = _fit(recipe)
    for epoch in range(1, TRAIN.epochs + 1):
        resumed = _fit(recipe, checkpoint=checkpoint, until_epoch=epoch)
    problem = (
        f"{recipe.method} resumes differently. Keep its state in buffers, and draw from PyTorch's generator"
    )
    _require_equal(through.network.state_dict(), resumed.network.state_dict(), problem)
    assert through.history == resumed.history, problem
    if cls.name != "erm":
        losses = [
            [row["val_loss"] for row in own.history]
            for own in (through, _fit(replace(recipe, method="erm", options={})))
        ]
        assert losses[0] != losses[1], f"{recipe.method} trains exactly as ERM does"


def _gradients(recipe: Recipe) -> list[Tensor]:
    model, batches = _start(recipe, cpu := Hardware.detect("cpu", "fp32"))
    stepper = Stepper(model, recipe.train, cpu)
    for norm in batch_norms(model):
        norm.eval()  # in training, each worker normalises by its own images
    return list(stepper.gradients(next(batches.over(range(STEPS - 1, STEPS))))[1])


def _as_worker(rank: int, recipes: list[Recipe], folder: Path) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    seen = [(_gradients(own), _fit(own).network.state_dict()) for own in recipes]
    torch.save(seen, folder / f"{rank}.seen")
    dist.destroy_process_group()


def _check_workers(recipes: list[Recipe], folder: Path) -> None:
    torch.multiprocessing.spawn(_as_worker, (recipes, folder), nprocs=2)
    for recipe, first, second in zip(
        recipes, *(torch.load(folder / f"{rank}.seen") for rank in (0, 1)), strict=True
    ):
        _require_equal(first[1], second[1], f"{recipe.method} leaves two workers with different models")
        if not recipe.methods[0].cls.draws_at_random:
            problem = f"{recipe.method} gives two workers another gradient than one. Group with `p.by_domain`"
            torch.testing.assert_close(
                first[0], _gradients(recipe), rtol=1e-3, atol=1e-5, check_stride=False, msg=problem
            )


def _require_equal(first: Mapping[str, Tensor], second: Mapping[str, Tensor], problem: str) -> None:
    for name, tensor in first.items():
        assert torch.equal(tensor, second[name]), f"{problem} ({name})"
