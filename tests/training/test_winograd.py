from copy import deepcopy

import pytest
import torch
from torch import nn

import ssel
from ssel.winograd import WinogradConv, use_winograd
from tests.samples import CPU, same_weights, tensor_sources, tiny_recipe


def twins(bias=True, is_final=False):
    torch.manual_seed(0)
    direct = nn.Conv2d(64, 70, 3, padding=1, bias=bias)
    use_winograd(fast := deepcopy(direct), is_final=is_final)
    return direct, fast


def assert_near(ours, direct):
    for own, expected in zip(ours, direct, strict=True):
        torch.testing.assert_close(own, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("sides", [(8, 8), (7, 13), (38, 40), (2, 2)])
def test_outputs_and_gradients_are_those_of_the_direct_convolution(sides, bias):
    def results(layer):
        outputs = layer(maps)
        assert ("_Convolution" in outputs.grad_fn.name()) == (layer is fast and sides != (2, 2))
        return outputs, *torch.autograd.grad(outputs.mul_(2).sin().sum(), [maps, *layer.parameters()])

    (direct, fast), maps = twins(bias), torch.randn(5, 64, *sides, requires_grad=True)
    assert_near(results(fast), results(direct))
    with torch.no_grad():
        assert_near([twins(bias, is_final=True)[1](maps)], [direct(maps)])


@pytest.mark.parametrize("sides", [(40, 40), (7, 14), (13, 4), (2, 2)])
@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_a_final_weight_gives_the_direct_convolution_from_kept_kernels(sides, bias):
    (direct, fast), maps = twins(bias, is_final=True), torch.randn(3, 64, *sides)
    torch.testing.assert_close(fast(maps), direct(maps), rtol=0, atol=1e-4)
    assert ("kernels" in vars(fast)) == (sides != (2, 2))


def test_second_derivatives():
    def curvature(layer):
        first = torch.autograd.grad(layer(maps).sin().sum(), [maps, layer.weight], create_graph=True)
        return torch.autograd.grad(sum(own.square().sum() for own in first), [maps, layer.weight])

    (direct, fast), maps = twins(), torch.randn(4, 64, 8, 8, requires_grad=True)
    assert_near(curvature(fast), curvature(direct))


@pytest.mark.parametrize(
    "change", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_alone(change):
    use_winograd(layer := nn.Conv2d(64, 64, 3, **{"padding": 1} | change))
    assert type(layer) is nn.Conv2d


def wide_encoder():
    return nn.Sequential(
        nn.Conv2d(3, 64, 3, 2, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64)
    )


def test_training_follows_the_direct_one_resumes_exactly_and_can_be_traced(tmp_path, monkeypatch):
    def train(**options):
        recipe = tiny_recipe("mldg", f"{__name__}:wide_encoder", epochs=2)
        return ssel.fit(tensor_sources(), recipe, hardware=CPU, **options).network

    train(checkpoint=tmp_path / "state", until_epoch=1)
    fast, images = train(), torch.rand(9, 3, 16, 16)
    assert any(isinstance(layer, WinogradConv) for layer in fast.modules())
    assert same_weights(fast.state_dict(), train(checkpoint=tmp_path / "state").state_dict())
    monkeypatch.setattr("ssel.step.use_winograd", lambda model: None)
    assert_near([fast(images)], [train()(images)])
    assert "conv2d" in str(torch.export.export(fast, (images,)).graph).split("relu")[-1]


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_constant_weight_passes_the_gradient_on(create_graph):
    maps = torch.randn(4, 64, 8, 8, requires_grad=True)
    losses = [layer.requires_grad_(False)(maps).sin().sum() for layer in reversed(twins())]
    assert_near(*(torch.autograd.grad(loss, maps, create_graph=create_graph) for loss in losses))
