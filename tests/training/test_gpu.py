"""Skipped without a GPU. These need no Ray: pytest --noconftest tests/training/test_gpu.py"""

from dataclasses import replace
from itertools import islice

import pytest
import timm
import torch

import ssel
from ssel import residency
from ssel.batch import TrainingBatches
from ssel.domain import as_domain
from ssel.registry import METHODS
from ssel.step import Stepper
from ssel.timing import time_recipe
from tests.samples import CPU, target_of, tensor_domain, tensor_sources, tiny_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def domains():
    return {name: as_domain(data) for name, data in tensor_sources().items()}


@pytest.fixture
def pretrained(tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights")
    return lambda recipe: replace(recipe, encoder="test_resnet", encoder_weights=tmp_path / "weights")


@pytest.fixture
def replaying(monkeypatch):
    """Without the compiler, which takes long."""
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    return lambda precision: ssel.Hardware.detect("cuda", precision, compiles=True)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("share", [0, 0.25], ids=["prefetched", "resident"])
def test_training_learns_and_resumes(precision, share, monkeypatch, tmp_path):
    monkeypatch.setattr(residency, "RESIDENT_SHARE", share)
    options = {"hardware": ssel.Hardware.detect("cuda", precision), "checkpoint": tmp_path / "state"}
    for epoch in (3, 10):
        result = ssel.fit(tensor_sources(), tiny_recipe(epochs=10), until_epoch=epoch, **options)
    assert len(result.history) == 10 and result.evaluate(tensor_domain(2)).accuracy > 0.9


def test_batches_are_those_of_the_cpu():
    recipe = tiny_recipe(augment=ssel.AugmentConfig(rotate=True, erase=True))
    seen = []
    for hardware in (CPU, ssel.Hardware.detect("cuda", "fp32")):
        (sources,) = residency.resident([domains()], hardware)
        batches = TrainingBatches([*sources.values()], recipe.train, 16, 0, hardware).over(range(3))
        seen.append([batch.inputs.cpu() for batch in batches])
    torch.testing.assert_close(*seen, atol=2e-3, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_no_step_waits_for_the_card(method, pretrained, replaying):
    recipe, hardware = pretrained(tiny_recipe(method, image_size=32, lr=1e-3)), replaying("auto")
    (sources,) = residency.resident([domains()], hardware)
    stepper = Stepper(recipe.build(3, 2, hardware, steps=9, unlabelled=30), recipe.train, hardware)
    target = sources["d0"] if recipe.adapts else None
    batches = TrainingBatches([*sources.values()], recipe.train, 32, 0, hardware, target).over(range(6))
    for batch in islice(batches, 3):
        stepper(batch, 1)
    assert stepper.replay.recorded
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper(batch, 1).losses["train_loss"] for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_as_on_the_cpu(method, pretrained):
    recipe = pretrained(tiny_recipe(method, image_size=32, lr=1e-3, epochs=3, steps_per_epoch=8))
    # DFAS sorts images by their loss, so rounding changes which ones its later epochs train on.
    epoch = 0 if method == "dfas" else -1
    on_cpu, on_gpu = (
        ssel.fit(tensor_sources(), recipe, hardware=own, unlabelled=target_of(recipe)).history[epoch][
            "train_loss"
        ]
        for own in (CPU, ssel.Hardware.detect("cuda", "fp32"))
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.25 if METHODS[method].draws_at_random else 0.05)


@pytest.mark.parametrize("method", ["ssel+irm+groupdro+ema+lpft", "masf+fishr+coral"])
def test_a_replayed_step_is_the_plain_one_also_while_the_images_grow(method, replaying):
    def losses(hardware):
        recipe = tiny_recipe(method, image_size=32, start_size=16, lr=1e-2, epochs=2, steps_per_epoch=10)
        history = ssel.fit(tensor_sources(3), recipe, hardware=hardware).history
        return [row[name] for row in history for name in ("train_loss", "val_loss")]

    assert losses(replaying("fp32")) == pytest.approx(losses(ssel.Hardware.detect("cuda", "fp32")), rel=0.01)


def test_a_frozen_encoder_and_the_timing_that_packs_a_card(pretrained):
    recipe = pretrained(tiny_recipe(image_size=32, epochs=10))
    recipe = replace(recipe, train=replace(recipe.train, freeze_encoder=True))
    assert ssel.fit(tensor_sources(), recipe).evaluate(tensor_domain(0)).accuracy > 0.6
    timing = time_recipe(tiny_recipe(), domains(), ssel.Hardware.detect(), 0.5)
    assert 0 < timing.device_bytes < timing.card_bytes / 10
