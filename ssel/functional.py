"""Mathematics that several methods share."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

BETA_POINTS = 4096


class Beta(nn.Module):
    """Draws from Beta(alpha, alpha) through a table: PyTorch's sampler underflows for a small alpha."""

    table: Tensor

    def __init__(self, alpha: float) -> None:
        super().__init__()
        half = np.random.default_rng(0).beta(alpha, alpha, BETA_POINTS // 2)
        self.register_buffer("table", torch.tensor([*half, *1 - half], dtype=torch.float32), persistent=False)

    def forward(self, *shape: int) -> Tensor:
        return self.table[torch.randint(BETA_POINTS, shape, device=self.table.device)]


def shuffled(count: int, like: Tensor) -> Tensor:
    return torch.rand(count, device=like.device).argsort()


def label_shares(labels: Tensor, classes: int) -> Tensor:
    """[B, C], from class numbers or from shares."""
    return labels if labels.is_floating_point() else one_hot(labels, classes).float()


def precise(values: Tensor) -> Tensor:
    """At least float32: bf16 would round small gaps between domains to zero."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def squarable(values: Tensor) -> Tensor:
    """fp16 overflows at the square of 256; bf16 does not."""
    return values.float() if values.dtype == torch.float16 else values


def squared_distances(points: Tensor) -> Tensor:
    products = points @ points.T
    return (products.diagonal() + products.diagonal()[:, None] - 2 * products).clamp(min=0)


def batch_norms(module: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [own for own in module.modules() if isinstance(own, nn.modules.batchnorm._BatchNorm)]


@contextmanager
def leaving_statistics(module: nn.Module) -> Iterator[None]:
    """For an extra forward pass, which batch norm must not count."""
    tracking = [norm for norm in batch_norms(module) if norm.track_running_stats]
    for norm in tracking:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in tracking:
            norm.track_running_stats = True


@contextmanager
def as_fixed(module: nn.Module) -> Iterator[None]:
    """In eval mode and with constant weights, for gradients of the inputs alone."""
    training = [own for own in module.modules() if own.training]
    learning = [own for own in module.parameters() if own.requires_grad]
    module.eval().requires_grad_(False)
    try:
        yield
    finally:
        for own in training:
            own.training = True
        for parameter in learning:
            parameter.requires_grad_()


def averaged_tensors(network: nn.Module) -> list[Tensor]:
    """What an average of weights covers: parameters and batch norm's statistics, but not SSEL's vote."""
    statistics = [own for norm in batch_norms(network) for own in (norm.running_mean, norm.running_var)]
    return [*network.parameters(), *(own for own in statistics if own is not None)]


def flat_weights(network: nn.Module) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in averaged_tensors(network)])


@torch.no_grad()
def load_flat_weights(network: nn.Module, flat: Tensor) -> None:
    tensors = averaged_tensors(network)
    for tensor, part in zip(tensors, flat.split([own.numel() for own in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))
