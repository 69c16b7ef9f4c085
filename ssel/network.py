"""The network that is trained and shipped: an encoder, then a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ssel import workers
from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.functional import leaving_statistics, precise
from ssel.hardware import Hardware


@dataclass(frozen=True)
class Shapes:
    """What a method needs to size its layers."""

    map_width: int
    feature_width: int
    classes: int
    domains: int
    steps: int = 1  # of the whole run
    stage_widths: Mapping[int, int] = field(default_factory=dict)
    warm_steps: int = 0  # before every method of the recipe acts fully
    image_size: int = 32
    images: int = 1  # in training
    unlabelled: int = 1  # target images, for adaptation
    encoder_lr: float = 0.0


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
    stages: Mapping[int, Tensor]  # each stage's own map, if a method needs stages
    hardware: Hardware
    unlabelled: Encoded | None = None  # the target images, which shared the encoder's pass
    losses_apart: Sequence[Tensor] = ()  # by domain, if each had a pass of its own

    def own_risks(self) -> list[Tensor]:
        """Each domain's mean loss on this worker, to differentiate one by one."""
        return [own.mean() for own in self.losses_apart or self.loss.view(self.batch.domain_count, -1)]

    def by_domain(self, values: Tensor) -> Tensor:
        """[B, ...] to [domains, n, ...] over all workers, in float32 at least."""
        return workers.by_domain(precise(values), self.batch.domain_count)

    def risks(self) -> Tensor:
        """Each domain's mean loss."""
        return self.by_domain(self.loss).mean(dim=1)


class Predictor(nn.Module):
    """Maps `Encoded` to a `Prediction`, and says what a prediction costs."""

    def loss(self, prediction: Prediction, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return cross_entropy(prediction.logits, labels, reduction="none"), {}

    def readouts(self) -> dict[str, Sequence[float]]:
        """Other votes over the heads, by name. Each is scored with the epoch that suits it best."""
        return {}


class LinearPredictor(Predictor):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.linear = nn.Linear(shapes.feature_width, shapes.classes)

    def forward(self, encoded: Encoded) -> Prediction:
        logits = precise(self.linear(encoded.features))
        return Prediction(logits, logits[:, None])


class Network(nn.Module):
    """Images [B, 3, S, S] in [0, 1] to logits [B, C]."""

    def __init__(self, encoder: Any, predictor: Predictor, averages_flips: bool = False) -> None:
        super().__init__()
        self.encoder, self.predictor, self.averages_flips = encoder, predictor, averages_flips

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images).logits

    def predict(self, images: Tensor) -> Prediction:
        """The logits, and each head's own."""
        return self.answer(images)[1]

    def answer(self, images: Tensor) -> tuple[Encoded, Prediction]:
        """What is scored and shipped. The features are those of the images as given."""
        prediction = self.predictor(encoded := self.encoder(images))
        if self.averages_flips and not self.training:
            flipped = self.predictor(self.encoder(images.flip(3)))
            prediction = Prediction(*((a + b) / 2 for a, b in zip(prediction, flipped, strict=True)))
        return encoded, prediction

    def run(self, inputs: Tensor, hardware: Hardware) -> tuple[Encoded, Prediction]:
        """One pass in any mode, for methods."""
        with hardware.autocast():
            encoded = self.encoder(inputs)
            return encoded, self.predictor(encoded)


def task_losses(
    predictor: Predictor, batch: Batch, prediction: Prediction
) -> tuple[Tensor, dict[str, Tensor]]:
    loss, extras = predictor.loss(prediction, batch.labels)
    return loss if batch.weights is None else loss * batch.weights, extras


def probe(network: Network, batch: Batch, hardware: Hardware) -> Pass:
    """An extra pass, which runs no hook and leaves batch norm's statistics alone."""
    with leaving_statistics(network):
        encoded, prediction = network.run(batch.inputs, hardware)
    return Pass(batch, encoded, prediction, *task_losses(network.predictor, batch, prediction), {}, hardware)
