"""Everything that says how a network is trained, apart from the data and the seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from torch import nn

from ssel.config import NO_AUGMENTATION, TrainConfig, settings_in_effect
from ssel.encoder_names import SMALL_CNN, resolve_encoder
from ssel.encoders import EncoderChoice, HashablePath, build_encoder, weights_identity
from ssel.errors import InputError, unknown
from ssel.frozen import Neck
from ssel.hardware import Hardware
from ssel.images import kept_side
from ssel.method import Method
from ssel.network import LinearPredictor, Network, Shapes
from ssel.registry import METHODS, parse_methods


class Model(nn.Module):
    """The network and its methods in one tree, so that one `state_dict` holds all state."""

    def __init__(self, network: Network, methods: list[Method]) -> None:
        super().__init__()
        self.network, self.methods = network, methods
        self.method_state = nn.ModuleDict({method.name: method for method in methods})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    method: str = "ssel"  # names joined by +
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # {"ssel": {"heads": 3}}
    encoder: str = "resnet18"
    pretrained: bool = True
    encoder_weights: str | HashablePath | None = None  # a file, in place of the hub's weights
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        for name, options in self.options.items():
            if name not in METHODS:
                raise unknown("method", name, METHODS)
            known = [f"{name}.{option.name}" for option in fields(METHODS[name].Config)]
            for option in options:
                if f"{name}.{option}" not in known:
                    raise unknown("option", f"{name}.{option}", known)
        self.method_configs()
        if self.encoder == SMALL_CNN or not self.pretrained:
            if self.encoder_weights:
                raise InputError("encoder_weights needs a timm encoder and pretrained: true.")
            if self.train.freeze_encoder:
                raise InputError(
                    f"train.freeze_encoder needs pretrained weights, and {self.encoder} has none here."
                )

    def method_configs(self) -> list[tuple[type[Method], Any]]:
        return [(cls, cls.Config(**self.options.get(cls.name, {}))) for cls in parse_methods(self.method)]

    @property
    def image_size(self) -> int:
        return self.train.image_size or self.encoder_choice.image_size

    @property
    def kept_side(self) -> int:
        """The shorter side that stored images need."""
        return kept_side(self.image_size, 1 if self.train.freeze_encoder else self.train.augment.crop)

    @property
    def encoder_choice(self) -> EncoderChoice:
        name, own_size = resolve_encoder(self.encoder, self.pretrained and not self.encoder_weights)
        pretrained = self.pretrained and name != SMALL_CNN
        return EncoderChoice(name, pretrained, self.train.image_size or own_size, self.encoder_weights)

    def settings(self, sources: int) -> dict[str, Any]:
        """Plain values that are equal for two recipes if they train alike on this many source domains."""
        name, pretrained, image_size, weights_file = self.encoder_choice
        domains_per_step = min(sources, self.train.domains_per_step)
        train = replace(self.train, image_size=image_size, domains_per_step=domains_per_step)
        if train.freeze_encoder:
            train = replace(train, augment=NO_AUGMENTATION)
        methods = [
            {"name": cls.name, "version": cls.version, "options": settings_in_effect(config)}
            for cls, config in self.method_configs()
        ]
        return {
            "methods": methods,
            "encoder": name,
            "pretrained": pretrained,
            "train": settings_in_effect(train),
        } | ({"encoder_weights": weights_identity(self.encoder_choice)} if weights_file else {})

    def build(
        self, classes: int, domains: int, hardware: Hardware, feature_width: int | None = None
    ) -> Model:
        """With `feature_width`, a neck over a frozen encoder's features takes the encoder's place."""
        encoder = (
            Neck(feature_width, classes) if feature_width else build_encoder(self.encoder_choice, hardware)
        )
        shapes = Shapes(encoder.map_width, encoder.feature_width, classes, domains)
        methods = [cls(config, shapes) for cls, config in self.method_configs()]
        predictor = next(filter(None, (method.predictor() for method in methods)), None)
        return hardware.place(Model(Network(encoder, predictor or LinearPredictor(shapes)), methods))
