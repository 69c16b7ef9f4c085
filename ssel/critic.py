"""A Wasserstein critic with a gradient penalty (Gulrajani et al., 2017), which trains itself by Adam."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ssel import workers

WIDTH, STEPS, PENALTY = 256, 5, 10
LR, BETAS = 1e-4, (0.5, 0.9)


class Critic(nn.Module):
    """Its weights are one buffer, so that checkpoints hold them and the recipe's optimizer does not."""

    weights: Tensor
    moments: Tensor
    steps: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        layers = [nn.Linear(*sizes) for sizes in pairwise([inputs, WIDTH, WIDTH, 1])]
        tensors = [own.detach() for layer in layers for own in (layer.weight, layer.bias)]
        self.shapes = [tensor.shape for tensor in tensors]
        self.register_buffer("weights", torch.cat([tensor.flatten() for tensor in tensors]))
        self.register_buffer("moments", torch.zeros(2, len(self.weights)))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, features: Tensor, weights: Tensor | None = None) -> Tensor:
        parts = (self.weights if weights is None else weights).split([math.prod(own) for own in self.shapes])
        for layer in range(0, len(parts), 2):
            inputs = features.relu() if layer else features
            features = linear(inputs, parts[layer].view(self.shapes[layer]), parts[layer + 1])
        return features

    def learn(self, source: Tensor, target: Tensor) -> None:
        """To score the source above the target."""
        partners = target[torch.arange(len(source), device=source.device) % len(target)]
        for _ in range(STEPS):
            with torch.enable_grad():
                weights = self.weights.detach().requires_grad_()
                between = torch.lerp(source, partners, torch.rand_like(source[:, :1])).requires_grad_()
                (slopes,) = torch.autograd.grad(self(between, weights).sum(), between, create_graph=True)
                gap = self(source, weights).mean() - self(target, weights).mean()
                loss = PENALTY * (slopes.norm(dim=1) - 1).square().mean() - gap
                gradient = workers.mean(torch.autograd.grad(loss, weights)[0])
            self.steps += 1
            first, second = (
                moment.lerp_(value, 1 - beta) / (1 - beta**self.steps)
                for moment, value, beta in zip(
                    self.moments, (gradient, gradient.square()), BETAS, strict=True
                )
            )
            self.weights.addcdiv_(first, second.sqrt() + 1e-8, value=-LR)
