from dataclasses import dataclass

import torch
from torch.nn.functional import conv2d, pad

from ssel.batch import Batch
from ssel.errors import require
from ssel.functional import precise
from ssel.method import Method


class RandConv(Method):
    """Blends each image with its convolution by a random kernel, which changes textures and keeps shapes.

    This is the paper's augmentation alone, without its consistency loss. Each image has a kernel of its own,
    and the result is scaled to the image's contrast.
    """

    name = "randconv"
    paper = "Xu et al., Robust and Generalizable Visual Representation Learning via Random Convolutions, 2021"
    needs = ("a trainable encoder",)
    is_reconstructed = True
    draws_at_random = True

    @dataclass(frozen=True, kw_only=True)
    class Config:
        probability: float = 0.5  # for each image
        size: int = 3  # of the kernel: 1, 3, 5 or 7

        def __post_init__(self) -> None:
            require(0 <= self.probability <= 1, "probability", self.probability, "between 0 and 1")
            require(self.size in (1, 3, 5, 7), "size", self.size, "1, 3, 5 or 7")

    def augment(self, batch: Batch) -> Batch:
        images, size = precise(batch.inputs).contiguous(), self.config.size
        chance, share = torch.rand(2, len(images), 1, 1, 1, device=images.device).to(images.dtype)
        kernels = torch.randn(3 * len(images), 3, size, size, device=images.device).to(images.dtype)
        mean = images.mean(dim=(2, 3), keepdim=True)
        centred = images - mean
        padded = pad(centred, [size // 2] * 4, mode="replicate")
        filtered = conv2d(padded.flatten(0, 1), kernels, groups=len(images)).view_as(images)
        wanted, found = (own.flatten(1).norm(dim=1).view_as(share) for own in (centred, filtered))
        filtered = torch.addcmul(mean, filtered, wanted / found.clamp(min=1e-6))
        changed = torch.lerp(images, filtered, share * (chance < self.config.probability))
        return batch._replace(inputs=changed.clamp_(0, 1).to(batch.inputs.dtype))
