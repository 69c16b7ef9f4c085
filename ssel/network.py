"""The network that is trained and shipped: an encoder, then a predictor."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.hardware import Hardware


@dataclass(frozen=True)
class Shapes:
    """What a method needs to size its layers."""

    map_width: int
    feature_width: int
    classes: int
    domains: int


class Prediction(NamedTuple):
    logits: Tensor  # [B, C] float32
    head_logits: Tensor  # [B, N, C] float32


@dataclass(frozen=True)
class Pass:
    """One forward pass, shared by every method of a recipe."""

    batch: Batch
    encoded: Encoded
    prediction: Prediction
    loss: Tensor  # [B] float32: each sample's task loss
    extras: dict[str, Tensor]  # what the predictor passes on to its method


class Predictor(nn.Module):
    """Maps `Encoded` to a `Prediction`, and says what a prediction costs."""

    def loss(self, prediction: Prediction, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return cross_entropy(prediction.logits, labels, reduction="none"), {}


class LinearPredictor(Predictor):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.linear = nn.Linear(shapes.feature_width, shapes.classes)

    def forward(self, encoded: Encoded) -> Prediction:
        logits = self.linear(encoded.features).float()
        return Prediction(logits, logits[:, None])


class Network(nn.Module):
    """Images [B, 3, S, S] in [0, 1] to logits [B, C]."""

    def __init__(self, encoder: nn.Module, predictor: Predictor) -> None:
        super().__init__()
        self.encoder, self.predictor = encoder, predictor

    def forward(self, images: Tensor) -> Tensor:
        return self.predictor(self.encoder(images)).logits

    def run(self, inputs: Tensor, hardware: Hardware) -> tuple[Encoded, Prediction]:
        with hardware.autocast():
            encoded = self.encoder(inputs)
            return encoded, self.predictor(encoded)
