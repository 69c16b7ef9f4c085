"""Made-up passes and models, for checking one term at a time."""

import pytest
import torch
from torch import nn

from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.model import Model
from ssel.network import LinearPredictor, Network, Pass, Prediction, Shapes
from ssel.registry import METHODS
from tests.samples import CPU

STEPS = 100


def tensor(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def near(expected):
    return pytest.approx(expected, abs=1e-5)


def method(name, width=2, classes=3, domains=3, stages=None, **options):
    shapes = Shapes(width, width, classes, domains, STEPS, stages or {}, image_size=9, images=4, unlabelled=4)
    return METHODS[name](METHODS[name].Config(**options), shapes).double()


def batch_of(inputs, labels=None, domains=1, step=STEPS - 1):
    labels = torch.zeros(len(inputs), dtype=torch.long) if labels is None else torch.as_tensor(labels)
    numbers = torch.arange(domains).repeat_interleave(len(inputs) // domains)
    return Batch(inputs, labels, numbers, torch.tensor(step), domains)


def pass_of(values, domains=1, labels=None, step=STEPS - 1):
    """`values` stand for the features, the logits or the losses, whichever the method reads."""
    batch = batch_of(values, labels, domains, step)
    return Pass(batch, Encoded(None, values), Prediction(values, None), values, {}, {}, CPU)


def penalty(own, p):
    return sum(own.penalty(p, None).values())


class AsFeatures(nn.Module):
    def forward(self, values):
        return Encoded(values[:, :, None, None], values)


def model_of(*methods, encoder=None):
    torch.manual_seed(0)
    predictor = methods[0].predictor() or LinearPredictor(methods[0].shapes)
    return Model(Network(encoder or AsFeatures(), predictor).double(), list(methods))


class Perceptron(nn.Sequential):
    def __init__(self, inputs, width):
        super().__init__(nn.Flatten(), nn.Linear(inputs, width), nn.Tanh())

    def forward(self, images):
        return AsFeatures()(super().forward(images))
