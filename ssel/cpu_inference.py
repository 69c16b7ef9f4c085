"""Rewrites a trained network so that it gives the same answers sooner, in float32 on a CPU."""

from contextlib import ExitStack
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ssel.classifier import Classifier
from ssel.winograd import use_winograd


@torch.no_grad()
def sped_up(model: Classifier) -> Classifier:
    """The model itself if the rewritten one answers otherwise, as when two layers read one convolution."""
    size = model.card.image_size
    images = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    # The copy shares the weights, which nothing here changes in place.
    fast = deepcopy(model, {id(own): own for own in model.parameters()})
    expected = model(images)
    names = {layer: name for name, layer in fast.named_modules()}
    for convolution, norm in _normalised_convolutions(fast, images):
        fast.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        # timm's BatchNormAct2d holds its activation.
        fast.set_submodule(names[norm], nn.Sequential(*norm.children()))
    use_winograd(fast, is_final=True)
    try:
        is_same = bool((fast(images) - expected).abs().max() <= 1e-4 * expected.abs().max())
    except AttributeError:  # a forward pass that reads a layer's weights itself
        is_same = False
    return fast if is_same else model


def _normalised_convolutions(model: nn.Module, images: Tensor) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """Each convolution with the batch norm that takes its output. By hooks, as not all encoders trace."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                hooks.enter_context(
                    layer.register_forward_hook(
                        lambda own, inputs, output: calls.append((own, inputs[0], output))
                    )
                )
        model(images)
    makers = {id(output): layer for layer, _, output in calls if type(layer) is nn.Conv2d}
    return [
        (makers[id(taken)], layer)
        for layer, taken, _ in calls
        if isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats and id(taken) in makers
    ]
