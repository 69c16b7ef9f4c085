import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import ssel
from ssel.encoders import Encoder
from ssel.optimizer import schedule
from tests.samples import CPU, same_weights, tensor_domain, tensor_sources, tiny_recipe


def test_it_learns_a_domain_that_it_never_saw():
    result = ssel.fit(tensor_sources(), tiny_recipe(epochs=10))
    images, labels = tensor_domain(2)
    assert result.evaluate((images, labels)).accuracy > 0.9
    assert (result.network.cpu()(images / 255).argmax(dim=1) == labels).float().mean() > 0.9


def test_the_seed_alone_decides_and_the_callers_generator_is_untouched():
    first = ssel.fit(tensor_sources(), tiny_recipe(), seed=1, hardware=CPU)
    state = torch.manual_seed(123).get_state()
    again = ssel.fit(dict(reversed(tensor_sources().items())), tiny_recipe(), seed=1, hardware=CPU)
    assert torch.equal(torch.get_rng_state(), state)
    assert (
        first.history
        == again.history
        != ssel.fit(tensor_sources(), tiny_recipe(), seed=2, hardware=CPU).history
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("method", ["erm", "ssel+mixstyle+swad"])
def test_stopping_and_resuming_equals_running_through(method, precision, tmp_path):
    def run(**options):
        hardware = ssel.Hardware.detect("cpu", precision)
        return ssel.fit(tensor_sources(), tiny_recipe(method, epochs=4), hardware=hardware, **options)

    through = run()
    paused = [run(checkpoint=tmp_path / "c.pt", until_epoch=epoch) for epoch in (1, 3, 4)]
    assert [len(result.history) for result in paused] == [1, 3, 4]
    assert (paused[-1].history, paused[-1].progress.trace) == (through.history, through.progress.trace)
    assert same_weights(paused[-1].network.state_dict(), through.network.state_dict())
    assert through.history[-1]["train_loss"] < through.history[0]["train_loss"]


def test_a_checkpoint_of_other_settings_is_refused(tmp_path):
    ssel.fit(tensor_sources(), tiny_recipe(), checkpoint=tmp_path / "c.pt", until_epoch=1)
    with pytest.raises(ssel.InputError, match="other data, settings or seed"):
        ssel.fit(tensor_sources(), tiny_recipe(lr=0.01), checkpoint=tmp_path / "c.pt")


def test_the_best_epoch_is_kept_with_its_own_vote():
    result = ssel.fit(tensor_sources(noise=400, per_class=20), tiny_recipe(epochs=8), hardware=CPU)
    curve = [row["val_acc"] for row in result.history]
    best = result.history[curve.index(max(curve))]
    assert best["val_acc"] > curve[-1], "this data must peak early, or the test shows nothing"
    assert [result.evaluate(own).accuracy for own in result.validation.values()] == [
        best["val_acc_d0"],
        best["val_acc_d1"],
    ]
    assert result.network.predictor.vote.tolist() == [best["vote_weight_1"], best["vote_weight_2"]]


def test_domains_count_equally_whatever_their_size():
    sources = {"small": tensor_domain(0, per_class=5), "large": tensor_domain(1, per_class=40, noise=900)}
    row = ssel.fit(sources, tiny_recipe(), hardware=CPU).history[-1]
    assert row["val_acc_small"] != row["val_acc_large"]
    assert row["val_acc"] == pytest.approx((row["val_acc_small"] + row["val_acc_large"]) / 2)


def test_a_long_run_keeps_200_points_of_the_loss_weights():
    trace = ssel.fit(
        tensor_sources(), tiny_recipe(steps_per_epoch=77, batch_size=1), hardware=CPU
    ).progress.trace
    assert (len(trace), trace[-1]["step"]) == (200, 231)
    assert all(point["loss_weight_1"] + point["loss_weight_2"] == pytest.approx(1) for point in trace)


def test_the_rate_falls_after_70_and_90_percent():
    rates = [schedule(ssel.TrainConfig(), step, 30) for step in (0, 20, 21, 26, 27, 29)]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.01])


def test_divergence_is_an_error_with_its_reason():
    with pytest.raises(ssel.NonFiniteLossError, match="not finite in epoch 1"):
        ssel.fit(tensor_sources(), tiny_recipe(lr=1e20))


def test_a_frozen_encoder_does_not_move_and_the_rest_learns(tiny_pretrained):
    recipe = tiny_recipe(encoder=tiny_pretrained, freeze_encoder=True, epochs=6)
    result = ssel.fit(tensor_sources(), recipe, hardware=CPU)
    untrained = replace(recipe, train=ssel.TrainConfig(image_size=16)).build(3, 2, CPU).network.encoder
    assert same_weights(result.network.encoder[0].encoder.state_dict(), untrained.state_dict())
    assert result.evaluate(tensor_domain(0)).accuracy > 0.8


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (torch.zeros(4, 8, 8, 3), torch.arange(4), "must have shape"),
        (torch.full((4, 3, 8, 8), -1.0), torch.arange(4), r"floats in \[0, 1\]"),
        (torch.zeros(4, 3, 8, 8), torch.arange(3), "4 whole numbers"),
    ],
)
def test_bad_tensors_are_refused(images, labels, cause):
    with pytest.raises(ssel.InputError, match=cause):
        ssel.fit({"a": (images, labels)}, tiny_recipe())


def test_ssel_loads_neither_ray_nor_wandb():
    program = """
import importlib, pkgutil, sys, ssel
for module in pkgutil.walk_packages(ssel.__path__, "ssel."):
    importlib.import_module(module.name)
ssel.Recipe(encoder="resnet18").image_size
print(*[name for name in ("torch", "ray", "wandb", "orchestrator") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["torch"]


def test_a_checkpoint_that_is_cut_short_or_holds_code_is_refused_unrun(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    ssel.fit(
        tensor_sources(), tiny_recipe(epochs=1), hardware=CPU, checkpoint=(file := tmp_path / "state.pt")
    )
    whole = file.read_bytes()
    torch.save({"format": Trap()}, file)
    for data in (file.read_bytes(), whole[:-100], whole[:1], b""):
        file.write_bytes(data)
        with pytest.raises(ssel.InputError, match="not a whole checkpoint"):
            ssel.fit(tensor_sources(), tiny_recipe(epochs=1), hardware=CPU, checkpoint=file)
    assert not (tmp_path / "ran").exists()


def test_the_images_grow_to_their_full_size_and_are_validated_at_it():
    recipe, sizes = tiny_recipe(epochs=4, steps_per_epoch=1, start_size=16, image_size=60), []

    def note(module, inputs):
        if isinstance(module, Encoder) and len(inputs[0]) > 1:
            sizes.append((module.training, inputs[0].shape[-1]))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        ssel.fit(tensor_sources(1), recipe, hardware=CPU)
    assert sizes == [own for size in (16, 32, 48, 60) for own in [(True, size), (False, 60)]]


@pytest.mark.parametrize(
    ("method", "encoder", "size", "cause"),
    [
        ("erm", "vit_tiny_patch16_224", 16, "set train.start_size to null"),
        ("diva", "small_cnn", 16, "diva needs one image size"),
    ],
)
def test_what_cannot_grow_is_refused(method, encoder, size, cause):
    with pytest.raises(ssel.InputError, match=cause):
        tiny_recipe(method, encoder, start_size=size, image_size=32).check(2)


@pytest.mark.parametrize("method", ["ssel", "erm+dial"])
def test_flipping_always_trains_alike_and_averages_the_two_views(method):
    recipes = [
        tiny_recipe(method, epochs=1, augment=ssel.AugmentConfig(flip=own)) for own in (True, "always")
    ]
    plain, both = (ssel.fit(tensor_sources(), own, hardware=CPU) for own in recipes)
    assert same_weights(plain.network.state_dict(), both.network.state_dict())
    assert plain.history[0]["val_loss"] != both.history[0]["val_loss"]
    images, labels = tensor_domain(2)
    given, flipped = (plain.evaluate((own, labels), 4) for own in (images, images.flip(3)))
    averaged = both.evaluate((images, labels), 4)
    assert torch.allclose(averaged.logits, (given.logits + flipped.logits) / 2, atol=1e-5)
    assert torch.allclose(averaged.head_logits, (given.head_logits + flipped.head_logits) / 2, atol=1e-5)
    assert torch.equal(averaged.features, given.features)


def test_a_frozen_encoder_is_never_flipped(tiny_pretrained):
    recipes = [
        tiny_recipe(
            "ssel", tiny_pretrained, epochs=1, freeze_encoder=True, augment=ssel.AugmentConfig(flip=own)
        )
        for own in (True, "always")
    ]
    plain, both = (ssel.fit(tensor_sources(), own, hardware=CPU) for own in recipes)
    assert recipes[0].settings(2) == recipes[1].settings(2) and plain.history == both.history
    with pytest.raises(ssel.InputError, match="true, false or always"):
        ssel.AugmentConfig(flip="never")


def test_a_start_size_that_is_not_smaller_changes_nothing():
    plain, larger = (tiny_recipe(epochs=2, start_size=size) for size in (None, 64))
    histories = [ssel.fit(tensor_sources(), own, hardware=CPU).history for own in (plain, larger)]
    assert plain.settings(2) == larger.settings(2) and histories[0] == histories[1]


@pytest.mark.parametrize("method", ["ssel", "ssel+ema", "swad"])
def test_the_kept_validation_outputs_are_those_of_the_tested_weights(method, tmp_path):
    recipe, state = tiny_recipe(method, epochs=6), tmp_path / "state"
    trained, reopened = (ssel.fit(tensor_sources(), recipe, checkpoint=state) for _ in range(2))
    assert trained.validated and not reopened.validated
    for name, computed in reopened.validation_outputs().items():
        torch.testing.assert_close(vars(trained.validation_outputs()[name]), vars(computed), atol=0, rtol=0)
