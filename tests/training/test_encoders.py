import pytest
import timm
import torch

import ssel
from ssel.encoder_names import refuse_misspelling, resolve_encoder
from ssel.encoders import build_encoder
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
    assert build_encoder(name, False, 64, CPU)(torch.rand(2, 3, 64, 64)).feature_map.shape[1:] == map_shape
    train = ssel.TrainConfig(epochs=1, steps_per_epoch=1, batch_size=2, image_size=64, lr=1e-3)
    recipe = ssel.Recipe(encoder=name, pretrained=False, train=train)
    assert 0 < ssel.fit(tensor_sources(per_class=3), recipe, hardware=CPU).history[0]["train_loss"] < 3


def test_an_encoder_normalises_as_its_weights_expect():
    encoder, images = build_encoder("test_vit", False, 32, CPU), torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(encoder.backbone.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    torch.testing.assert_close(encoder(images).features, encoder.backbone((images - mean) / std))
