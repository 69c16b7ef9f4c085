import pytest
import timm
import torch
from safetensors.torch import save_file

import ssel
from ssel.encoder_names import refuse_misspelling, resolve_encoder
from ssel.encoders import EncoderChoice, build_encoder
from tests.samples import CPU, tensor_sources


def test_the_resnets_mean_the_papers_weights():
    assert resolve_encoder("resnet18", True) == ("resnet18.tv_in1k", 224)
    assert resolve_encoder("resnet50", True) == ("resnet50.tv_in1k", 224)
    assert resolve_encoder("timm/resnet18.a1_in1k", True)[0] == "resnet18.a1_in1k"


@pytest.mark.parametrize(
    ("name", "nearest"), [("resnet81", "resnet18"), ("resnet18.tv_in1", "resnet18.tv_in1k")]
)
def test_a_misspelt_encoder_suggests_the_nearest_with_or_without_timm(name, nearest):
    for check in (refuse_misspelling, lambda name: resolve_encoder(name, True)):
        with pytest.raises(ssel.InputError, match=f"Did you mean '{nearest}'"):
            check(name)


def test_the_quick_check_lets_every_real_name_through():
    names = timm.list_models() + timm.list_pretrained()
    assert [refuse_misspelling(name) for name in names] == [None] * len(names)


@pytest.mark.parametrize(
    ("name", "map_shape"),
    [
        ("test_vit", (64, 16, 1)),
        ("test_convnext", (64, 2, 2)),
        ("test_efficientnet", (256, 2, 2)),
        ("mobilenetv3_small_050", (288, 2, 2)),
        ("swin_tiny_patch4_window7_224", (768, 2, 2)),
    ],
)
def test_every_kind_of_encoder_gives_a_map_and_trains(name, map_shape):
    assert (
        build_encoder(EncoderChoice(name, False, 64), CPU)(torch.rand(2, 3, 64, 64)).feature_map.shape[1:]
        == map_shape
    )
    train = ssel.TrainConfig(epochs=1, steps_per_epoch=1, batch_size=2, image_size=64, lr=1e-3)
    recipe = ssel.Recipe(encoder=name, pretrained=False, train=train)
    assert 0 < ssel.fit(tensor_sources(per_class=3), recipe, hardware=CPU).history[0]["train_loss"] < 3


def test_an_encoder_normalises_as_its_weights_expect():
    encoder, images = build_encoder(EncoderChoice("test_vit", False, 32), CPU), torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(encoder.backbone.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    torch.testing.assert_close(encoder(images).features, encoder.backbone((images - mean) / std))


@pytest.mark.parametrize("save", [save_file, torch.save])
def test_weights_load_from_a_file(save, tmp_path):
    file, identities = tmp_path / ("w.safetensors" if save is save_file else "w.pth"), set()
    recipe = ssel.Recipe(encoder="test_resnet", encoder_weights=file)
    for _ in range(2):
        save(weights := timm.create_model("test_resnet", num_classes=5).state_dict(), file)
        loaded = recipe.build(2, 1, CPU).network.encoder.backbone.state_dict()
        assert torch.equal(loaded["conv1.0.weight"], weights["conv1.0.weight"])
        identities.add(recipe.settings(1)["encoder_weights"])
    assert len(identities) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {f"backbone.{key}": own for key, own in weights.items()}, "it lacks conv1.0.weight"),
        (
            lambda weights: weights | {"layer1.1.conv1.weight": torch.zeros(1)},
            "also holds layer1.1.conv1.weight",
        ),
        (lambda weights: weights | {"conv1.0.weight": torch.zeros(1)}, "size mismatch"),
        (lambda weights: {"run": print}, "Cannot build encoder"),
    ],
)
def test_weights_of_another_model_are_refused(change, cause, tmp_path):
    torch.save(change(timm.create_model("test_resnet").state_dict()), tmp_path / "w.pth")
    with pytest.raises(ssel.InputError, match=cause):
        ssel.Recipe(encoder="test_resnet", encoder_weights=tmp_path / "w.pth").build(2, 1, CPU)
