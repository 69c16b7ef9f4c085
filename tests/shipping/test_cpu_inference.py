from copy import deepcopy

import pytest
import torch
from torch import nn

from ssel.cpu_inference import sped_up
from ssel.onnx_file import OnnxModel, as_onnx
from ssel.winograd import WinogradConv
from tests.samples import same_weights
from tests.shipping.models import untrained


@pytest.mark.parametrize("encoder", ["resnet10t", "test_efficientnet"])
@torch.no_grad()
def test_a_rewritten_network_has_no_batch_norm_and_the_same_answers(encoder):
    model, images = untrained(encoder, 64), torch.rand(3, 3, 64, 64)
    before, fast = deepcopy(model.state_dict()), sped_up(model)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())
    assert any(isinstance(layer, WinogradConv) for layer in fast.modules()) == (encoder == "resnet10t")
    torch.testing.assert_close(fast.predict(images), model.predict(images), rtol=0, atol=1e-4)
    assert same_weights(before, model.state_dict())


class TwoReaders(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)

    def forward(self, images):
        return self.norm(maps := self.convolution(images)) + maps


def test_a_network_that_folding_would_change_is_kept():
    assert sped_up(model := untrained(f"{__name__}:TwoReaders")) is model


@pytest.mark.long
@pytest.mark.parametrize("encoder", ["test_vit", "test_convnext"])
@torch.no_grad()
def test_other_families_agree_in_both_runtimes(encoder):
    model, images = untrained(encoder, 32), torch.rand(5, 3, 32, 32)
    for other in (sped_up(model), OnnxModel(as_onnx(model), encoder)):
        torch.testing.assert_close(other.predict(images), model.predict(images), rtol=0, atol=1e-3)
