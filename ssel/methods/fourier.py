from dataclasses import dataclass

import torch

from ssel.batch import Batch
from ssel.errors import require
from ssel.functional import precise, shuffled
from ssel.method import Method


class Fourier(Method):
    """Blends each image's amplitude spectrum with another's. The phase, which holds the shapes, stays.

    This is the paper's augmentation alone, without its teacher.
    """

    name = "fourier"
    paper = "Xu et al., A Fourier-based Framework for Domain Generalization, 2021"
    needs = ("a trainable encoder",)
    is_reconstructed = True
    draws_at_random = True

    @dataclass(frozen=True, kw_only=True)
    class Config:
        probability: float = 0.5  # for each image
        strength: float = 1.0  # the other image's share is uniform from 0 to this

        def __post_init__(self) -> None:
            for name, value in vars(self).items():
                require(0 <= value <= 1, name, value, "between 0 and 1")

    def augment(self, batch: Batch) -> Batch:
        images = batch.inputs
        chance, share = torch.rand(2, len(images), 1, 1, 1, device=images.device)
        share = share * self.config.strength * (chance < self.config.probability)
        spectrum = torch.fft.rfft2(precise(images))
        amplitude = spectrum.abs()
        blended = torch.lerp(amplitude, amplitude[shuffled(len(images), images)], share.to(amplitude.dtype))
        changed = torch.fft.irfft2(spectrum.sgn() * blended, images.shape[2:])
        return batch._replace(inputs=changed.clamp_(0, 1).to(images.dtype))
