"""An exported model as a module, and as a safetensors file."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ssel.batch import evaluation_batches
from ssel.config import TrainConfig
from ssel.domain import Domain
from ssel.errors import InputError
from ssel.frozen import FrozenEncoder
from ssel.hardware import Hardware
from ssel.images import try_decode
from ssel.model_card import ModelCard, read_card
from ssel.network import Network
from ssel.recipe import Recipe
from ssel.registry import METHODS, find_method

CPU = Hardware.detect("cpu", "fp32")


class Classifier(Network):
    """Images [B, 3, S, S] in [0, 1] to logits [B, C]. A new one has random weights."""

    def __init__(self, card: ModelCard, hardware: Hardware = CPU) -> None:
        recipe = Recipe(
            method=card.predictor,
            options={find_method(card.predictor).cls.name: card.predictor_options},
            encoder=card.encoder,
            pretrained=False,
            train=TrainConfig(image_size=card.image_size),
        )
        # Loading a model should not change what the caller's program draws next.
        with torch.random.fork_rng(devices=[]):
            frozen = FrozenEncoder(recipe.encoder_choice, hardware) if card.is_frozen else None
            width = frozen.encoder.feature_width if frozen else None
            trained = recipe.build(len(card.classes), card.domains, hardware, width).network
        encoder = nn.Sequential(frozen, trained.encoder) if frozen else trained.encoder
        super().__init__(encoder, trained.predictor, card.averages_flips)
        self.card = card
        self.eval()

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def preprocess(self, *files: str | PathLike[str] | bytes) -> Tensor:
        """Image files, or their bytes, as one batch on the model's device."""
        images = []
        for number, file in enumerate(files, 1):
            data, name = (
                (file, f"image {number}") if isinstance(file, bytes) else (Path(file).read_bytes(), file)
            )
            if isinstance(pixels := try_decode(data, self.card.kept_side), str):
                raise InputError(f"Cannot read {name}: {pixels}.")
            images.append(pixels)
        return as_batch(images, self.card.image_size, CPU).to(next(self.parameters()))

    def take_weights(self, weights: Mapping[str, Tensor], source: object) -> None:
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            problem = " ".join(str(error).split()[6:])
            raise InputError(
                f"{source} does not fit {self.card.encoder} as built here: {problem:.400}"
            ) from error

    def as_safetensors(self) -> bytes:
        # Copied, since safetensors refuses tied and channels-last weights.
        weights = {
            name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.state_dict().items()
        }
        return save(weights, self.card.metadata())


def as_batch(images: Sequence[np.ndarray], image_size: int, hardware: Hardware) -> Tensor:
    """Decoded images of any sizes, resized by the code that scored the trial."""
    return torch.cat([*evaluation_batches(Domain.from_pixels(images), image_size, hardware)])


def load(
    path: str | PathLike[str], device: str | torch.device = "cpu", *, trust_plugins: bool = False
) -> Classifier:
    """The model that `ssel export` wrote to a safetensors file, in eval mode.

    The file holds names and numbers only. If it names an encoder or predictor of the user's own, those are
    imported only with `trust_plugins`.
    """
    card, weights = read_safetensors(path, trust_plugins)
    model = Classifier(card, Hardware.detect(device))
    model.take_weights(weights, path)
    return model


def read_safetensors(path: str | PathLike[str], trust_plugins: bool) -> tuple[ModelCard, dict[str, Tensor]]:
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    if fspath(path).lower().endswith(".onnx"):
        raise InputError(f"{path} is for ONNX Runtime. For a PyTorch module, export to a .safetensors file.")
    try:
        with safe_open(path, "pt") as file:
            card = read_card(path, file.metadata() or {})
        weights = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
    plugins = [card.encoder] * (":" in card.encoder) + [card.predictor] * (card.predictor not in METHODS)
    if plugins and not trust_plugins:
        raise InputError(
            f"{path} is built by {' and '.join(plugins)}, which would have to be imported and run. "
            "If you trust that code, add --trust-plugins (in Python, trust_plugins=True). "
            "An ONNX export needs no code."
        )
    return card, weights
