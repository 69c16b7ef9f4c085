"""What DIVA and HDUVA share: Gaussian codes, a decoder, and the class code's part of the evidence bound."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ssel.encoders import Encoded, SmallCNN
from ssel.errors import require
from ssel.functional import label_shares, precise
from ssel.method import Method
from ssel.network import Network, Pass, Prediction, Predictor, Shapes

SIDE_WIDTH = 64  # of `SideEncoder`'s features
DECODER_WIDTH, DECODER_START = 256, 7


class Gaussian(NamedTuple):
    mean: Tensor
    scale: Tensor

    def sample(self) -> Tensor:
        return self.mean + self.scale * torch.randn_like(self.mean)

    def divergence(self, prior: "Gaussian") -> Tensor:
        """KL, summed over dimensions and averaged over the batch."""
        ratio, gap = self.scale / prior.scale, (self.mean - prior.mean) / prior.scale
        return ((ratio.square() + gap.square() - 1) / 2 - ratio.log()).sum(dim=1).mean()


class GaussianHead(nn.Linear):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__(inputs, 2 * size)

    def forward(self, features: Tensor) -> Gaussian:  # type: ignore[override]
        mean, spread = super().forward(precise(features)).chunk(2, dim=1)
        return Gaussian(mean, softplus(spread) + 1e-7)


def conditional_prior(inputs: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, size), nn.BatchNorm1d(size), nn.ReLU(), GaussianHead(size, size))


class SideEncoder(SmallCNN):
    """Reads the style of a thumbnail."""

    def forward(self, images: Tensor) -> Tensor:
        small = nn.functional.avg_pool2d(images, max(images.shape[-1] // 56, 1))
        return self.blocks(small).mean(dim=(2, 3))


def decoder(inputs: int, image_size: int) -> nn.Module:
    """To [B, 6, S, S]: each pixel's location and log scale."""
    doublings = max(math.ceil(math.log2(image_size / DECODER_START)), 1)
    sides = [math.ceil(image_size / 2**left) for left in range(doublings, -1, -1)]
    widths = [max(DECODER_WIDTH >> done, 8) for done in range(doublings + 1)]
    layers = nn.Sequential(
        nn.Linear(inputs, widths[0] * sides[0] ** 2), nn.Unflatten(1, (widths[0], sides[0], sides[0]))
    )
    for (before, after), side in zip(pairwise(widths), sides[1:], strict=True):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers.extend([nn.Upsample(side), convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
    return layers.append(nn.Conv2d(widths[-1], 6, 1))


def pixel_surprise(images: Tensor, location: Tensor, log_scale: Tensor) -> Tensor:
    """Under a logistic distribution in 256 bins, summed over pixels and averaged over the batch."""
    sharpness = log_scale.neg().exp_()
    lower = ((images * 256).floor_().clamp_(max=255).div_(256) - location) * sharpness
    mass = torch.add(lower, sharpness, alpha=1 / 256).sigmoid_() - lower.sigmoid()
    return -(mass + 1e-7).log().sum() / len(images)


class CodeClassifier(Predictor):
    """Predicts from the mean of the class code."""

    def __init__(self, shapes: Shapes, size: int) -> None:
        super().__init__()
        self.mean, self.linear = nn.Linear(shapes.feature_width, size), nn.Linear(size, shapes.classes)

    def forward(self, encoded: Encoded) -> Prediction:
        logits = precise(self.linear(self.mean(encoded.features)))
        return Prediction(logits, logits[:, None])


class Variational(Method):
    """A subclass adds the codes that hold the domain. Every term is divided by gamma_y."""

    needs = ("a trainable encoder", "one image size")
    is_reconstructed = True
    draws_at_random = True
    activations = 2

    @dataclass(frozen=True, kw_only=True)
    class Config:
        zy_dim: int = 64  # the size of the class code
        zd_dim: int = 64  # of the domain code
        zx_dim: int = 0  # of the code for everything else
        gamma_y: float = 1e5  # the class loss's weight against the evidence bound
        beta_y: float = 1.0  # the weight of the class code's KL
        beta_d: float = 1.0
        beta_x: float = 1.0
        beta_warmup: float = 1 / 3  # the share of the run in which the betas rise

        def __post_init__(self) -> None:
            for name, value in vars(self).items():
                is_positive = name in ("zy_dim", "zd_dim", "gamma_y")
                valid = 0 <= value < math.inf and (value or not is_positive)
                require(valid, name, value, "above 0" if is_positive else "0 or more")
            require(self.beta_warmup < 1, "beta_warmup", self.beta_warmup, "below 1")

    def __init__(self, config: Any, shapes: Shapes, domain_code_size: int) -> None:
        super().__init__(config, shapes)
        self.class_spread = nn.Linear(shapes.feature_width, config.zy_dim)
        self.class_prior = conditional_prior(shapes.classes, config.zy_dim)
        self.domain_encoder = SideEncoder()
        if config.zx_dim:
            self.rest_encoder, self.rest_head = SideEncoder(), GaussianHead(SIDE_WIDTH, config.zx_dim)
        self.decoder = decoder(config.zy_dim + domain_code_size + config.zx_dim, shapes.image_size)

    @classmethod
    def warm_up(cls, config: Any) -> float:
        return config.beta_warmup

    def predictor(self) -> Predictor:
        return CodeClassifier(self.shapes, self.config.zy_dim)

    def domain_code(self, style: Tensor, p: Pass) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """A sample of it, its weighted KL, and any other terms."""
        raise NotImplementedError

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        config, images, features = self.config, p.batch.inputs, precise(p.encoded.features)
        mean = network.predictor.get_submodule("mean")(features)
        posterior = Gaussian(mean, softplus(self.class_spread(features)) + 1e-7)
        prior = self.class_prior(label_shares(p.batch.labels, self.shapes.classes).to(features.dtype))
        with p.hardware.autocast():
            style = self.domain_encoder(images)
            rest = self.rest_encoder(images) if config.zx_dim else None
        code, divergence, terms = self.domain_code(precise(style), p)
        codes = [posterior.sample(), code]
        divergence = divergence + config.beta_y * posterior.divergence(prior)
        if rest is not None:
            own = self.rest_head(rest)
            codes.append(own.sample())
            standard = Gaussian(torch.zeros_like(own.mean), torch.ones_like(own.mean))
            divergence = divergence + config.beta_x * own.divergence(standard)
        with p.hardware.autocast():
            decoded = self.decoder(torch.cat(codes, dim=1))
        location, log_scale = precise(decoded.contiguous()).chunk(2, dim=1)
        surprise = pixel_surprise(precise(images), location.sigmoid(), log_scale.clamp(-7, 0))
        warmed = ((p.batch.step + 1) / max(self.step_at(config.beta_warmup), 1)).clamp(max=1)
        terms |= {"reconstruction": surprise, "kl": warmed * divergence}
        return {name: term / config.gamma_y for name, term in terms.items()}
