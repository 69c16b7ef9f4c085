import os
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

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
    monkeypatch.setattr("ssel.winograd.use_winograd", lambda model: None)
    assert_near([fast(images)], [train()(images)])
    assert "conv2d" in str(torch.export.export(fast, (images,)).graph).split("relu")[-1]


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_constant_weight_passes_the_gradient_on(create_graph):
    maps = torch.randn(4, 64, 8, 8, requires_grad=True)
    losses = [layer.requires_grad_(False)(maps).sin().sum() for layer in reversed(twins())]
    assert_near(*(torch.autograd.grad(loss, maps, create_graph=create_graph) for loss in losses))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 21), st.integers(1, 21), st.integers(1, 5), st.booleans())
def test_any_shape_and_layout_gives_the_same_on_any_number_of_threads(count, height, width, threads, is_last):
    def results(layer, threads):
        torch.set_num_threads(threads)
        outputs = layer(maps)
        return outputs, *torch.autograd.grad(outputs, [maps, layer.weight], slopes)

    (direct, fast), before = twins(), torch.get_num_threads()
    layout = torch.channels_last if is_last else torch.contiguous_format
    maps = torch.randn(count, 64, height + 1, width).to(memory_format=layout)[:, :, 1:].requires_grad_()
    slopes = torch.randn(count, 70, 1, width).expand(-1, -1, height, -1)
    try:
        assert_near(results(fast, threads), results(direct, 1))
    finally:
        torch.set_num_threads(before)


SEVERAL_CALLERS = """
from concurrent.futures import ThreadPoolExecutor
import torch
from ssel.winograd import use_winograd

torch.set_num_threads(3)
layer, maps = torch.nn.Conv2d(64, 64, 3, padding=1), torch.randn(8, 64, 24, 24)
expected = layer(maps)
use_winograd(layer)
answers = [layer(maps), *ThreadPoolExecutor(4).map(layer, [maps] * 40)]
print(torch.get_num_threads(), all(torch.allclose(own, expected, atol=1e-4) for own in answers))
"""


@pytest.mark.parametrize(
    "environment",
    [
        {},
        pytest.param({"NUMBA_THREADING_LAYER": "workqueue"}, marks=pytest.mark.long),
        # As where no folder can be written.
        pytest.param({"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}, marks=pytest.mark.long),
    ],
)
def test_callers_may_overlap_and_keep_their_thread_count(environment):
    shown = subprocess.check_output([sys.executable, "-c", SEVERAL_CALLERS], env=os.environ | environment)
    assert shown.split() == [b"3", b"True"]


def test_a_value_that_is_not_finite_reaches_its_own_image_alone():
    maps = torch.randn(4, 64, 8, 8)
    maps[1, 0, 7, 7] = torch.nan
    assert twins()[1](maps).flatten(1).isfinite().all(dim=1).tolist() == [True, False, True, True]


def test_a_traced_graph_answers_for_other_images():
    (direct, fast), (traced_on, maps) = twins(), torch.randn(2, 4, 64, 8, 8)
    assert_near([make_fx(fast)(traced_on)(maps)], [direct(maps)])


def test_a_backward_pass_under_autocast_stays_in_float32():
    (direct, fast), maps = twins(), torch.randn(4, 64, 8, 8, requires_grad=True)
    loss = fast(maps).sin().sum()
    with torch.autocast("cpu"):
        found = torch.autograd.grad(loss, [maps, fast.weight])
    assert_near(found, torch.autograd.grad(direct(maps).sin().sum(), [maps, direct.weight]))
