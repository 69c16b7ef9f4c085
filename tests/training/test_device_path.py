"""The GPU path, as far as it can run without one. On the meta device, reading any value raises."""

from functools import partial

import pytest
import torch

import ssel
from ssel.batch import TrainingBatches
from ssel.domain import as_domain
from ssel.residency import resident
from ssel.step import Stepper
from tests.samples import CPU, tensor_sources, tiny_recipe

META = ssel.Hardware.detect("meta")


def domains():
    return {name: as_domain(data) for name, data in tensor_sources().items()}


def with_card(monkeypatch, free_bytes, card_bytes):
    monkeypatch.setattr(ssel.Hardware, "device_memory", lambda self: (free_bytes, card_bytes))


@pytest.mark.parametrize("card_bytes", [0, 2**30], ids=["prefetched", "resident"])
def test_a_step_never_waits_for_the_device(card_bytes, monkeypatch):
    with_card(monkeypatch, card_bytes, card_bytes)
    augment = ssel.AugmentConfig(rotate=True, tone=True, erase=True)
    options = {"dropout": 0.1, "label_smoothing": 0.1, "clip_norm": 1, "augment": augment}
    recipe, (sources,) = tiny_recipe(**options), resident([domains()], META)
    assert sources["d0"].store.on_host == (card_bytes == 0)
    stepper = Stepper(recipe.build(3, 2, META).train(), recipe.train, META)
    losses = [
        stepper(batch, 1).losses["train_loss"]
        for batch in TrainingBatches([*sources.values()], recipe.train, 16, 0, META).over(range(5))
    ]
    assert len(losses) == 5
    with pytest.raises(RuntimeError, match="meta"):
        losses[0].item()


def test_data_stays_on_the_device_between_trials_only_if_it_fits(monkeypatch):
    sources = domains()
    size = sum(domain.store.nbytes for domain in sources.values())
    with_card(monkeypatch, 4 * size, 4 * size)
    first, second = (resident([sources], META)[0]["d0"].store for _ in range(2))
    assert first is second and not first.on_host
    with_card(monkeypatch, 3 * size, 3 * size)
    assert resident([sources], META)[0]["d0"].store.on_host
    with_card(monkeypatch, size, 100 * size)
    assert resident([sources], META)[0]["d0"].store.on_host


def test_resident_data_trains_exactly_as_host_data(monkeypatch):
    on_host = ssel.fit(tensor_sources(), tiny_recipe(), hardware=CPU).history
    with_card(monkeypatch, 2**30, 2**30)
    assert ssel.fit(tensor_sources(), tiny_recipe(), hardware=CPU).history == on_host


@pytest.mark.parametrize("kind", ["sgd", "adam", "adamw"])
def test_the_fused_update_equals_the_plain_one(kind):
    recipe = tiny_recipe(optimizer=kind, lr=1)
    model = recipe.build(3, 2, CPU).train()
    plain = [own.detach().clone(memory_format=torch.contiguous_format) for own in model.parameters()]
    build = {
        "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
    }
    optimizer = build[kind](plain, 0.1, weight_decay=5e-4, foreach=False)
    stepper = Stepper(model, recipe.train, CPU)
    for batch in TrainingBatches([*domains().values()], recipe.train, 16, 0, CPU).over(range(3)):
        stepper(batch, 0.1)
        for copy, parameter in zip(plain, model.parameters(), strict=True):
            copy.grad = parameter.grad.contiguous()
        optimizer.step()
    torch.testing.assert_close(plain, [*model.parameters()])


def test_fp16_skips_a_step_that_overflows():
    hardware, recipe = ssel.Hardware.detect("cpu", "fp16"), tiny_recipe()
    stepper = Stepper(recipe.build(3, 2, hardware).train(), recipe.train, hardware)
    stepper.optimizer.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**60, backoff_factor=2.0**-55)
    before = stepper.optimizer.parameters[0].clone()
    first, second = TrainingBatches([*domains().values()], recipe.train, 16, 0, hardware).over(range(2))
    stepper(first, 0.1)
    assert torch.equal(stepper.optimizer.parameters[0], before)
    stepper(second, 0.1)
    assert 0 < (stepper.optimizer.parameters[0] - before).abs().max() < 1


@pytest.mark.parametrize(("generation", "precision"), [(9, "bf16"), (8, "bf16"), (7, "fp16"), (6, "fp32")])
def test_precision_follows_the_card(generation, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    assert ssel.Hardware.detect("cuda:0").precision == precision


def test_a_cpu_without_bf16_instructions_uses_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert ssel.Hardware.detect("cpu").precision == "fp32"
