"""What an exported file says about its model, beside the weights."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ssel.errors import InputError
from ssel.files import check_format
from ssel.images import DECODER_VERSION

FORMAT = 2
METADATA_KEY = "ssel"


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    classes: list[str]  # in the order of the logits
    image_size: int
    kept_side: int  # images are shrunk to this shorter side first, as the trial's were
    decoder: int = DECODER_VERSION
    encoder: str
    is_frozen: bool = False  # a neck follows the encoder
    averages_flips: bool = False  # the logits are the mean over an image and its mirror image
    predictor: str = "erm"  # the method that builds the classifier
    predictor_options: dict[str, Any] = field(default_factory=dict)
    domains: int = 1  # in training; a plugin's predictor may be sized by it
    vote_weights: list[float] = field(default_factory=lambda: [1.0])
    precision: str = "fp32"  # that the trial was scored in; the weights are always float32
    class_map: list[list[Any]] = field(default_factory=list)  # a domain or None, a name there, its class
    origin: dict[str, Any] = field(default_factory=dict)  # for people: the trial, its scores, versions

    def __post_init__(self) -> None:
        if not all(isinstance(name, str) for name in (*self.classes, self.encoder, self.predictor)):
            raise TypeError("names must be text")
        if not isinstance(self.predictor_options, dict):
            raise TypeError("options must be a mapping")
        if not (self.classes and 0 < self.image_size <= self.kept_side):
            raise ValueError("there must be classes, and sizes must be positive")

    def metadata(self) -> dict[str, str]:
        # A reader of format 1 would pass over the flips, and answer otherwise.
        return {METADATA_KEY: json.dumps({"format": 2 if self.averages_flips else 1} | asdict(self))}


def read_card(path: object, metadata: dict[str, str]) -> ModelCard:
    if METADATA_KEY not in metadata:
        raise InputError(f"{path} is not an exported model. Make one with `ssel export DIR --to FILE`.")
    try:
        values = json.loads(metadata[METADATA_KEY])
        check_format(path, values["format"], FORMAT)
        # A later release may add fields that change no answer, and keep the format.
        card = ModelCard(**{own.name: values[own.name] for own in fields(ModelCard) if own.name in values})
        check_format(f"The image decoder of {path}", card.decoder, DECODER_VERSION)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The description in {path} is damaged: {error}. Export it again.") from error
    return card
