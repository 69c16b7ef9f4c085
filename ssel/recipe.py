"""Everything that says how a network is trained, apart from the data and the seed."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch

from ssel.config import NO_AUGMENTATION, TrainConfig, settings_in_effect
from ssel.encoder_names import SMALL_CNN, resolve_encoder
from ssel.encoders import (
    Encoder,
    EncoderChoice,
    HashablePath,
    build_encoder,
    has_stages,
    loads_weights,
    takes_size,
    weights_identity,
)
from ssel.errors import InputError, unknown
from ssel.frozen import Neck
from ssel.hardware import Hardware
from ssel.images import kept_side
from ssel.method import OWNED_HOOKS, LookAhead, Method, Need
from ssel.model import Model
from ssel.network import LinearPredictor, Network, Shapes
from ssel.plugins import Plugin, load_plugin
from ssel.registry import METHODS, Found, parse_methods


@dataclass(frozen=True, kw_only=True)
class Recipe:
    method: str = "ssel"  # names joined by +
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # {"ssel": {"heads": 3}}
    encoder: str = "resnet18"
    pretrained: bool = True
    encoder_weights: str | HashablePath | None = None  # a file, in place of the hub's weights
    train: TrainConfig = field(default_factory=TrainConfig)
    methods: tuple[Found, ...] = field(init=False, repr=False, compare=False)
    encoder_plugin: Plugin | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "methods", parse_methods(self.method))
        object.__setattr__(self, "encoder_plugin", load_plugin(self.encoder) if ":" in self.encoder else None)
        classes = METHODS | {own.cls.name: own.cls for own in self.methods}
        for name, options in self.options.items():
            if name not in classes:
                raise unknown("method", name, classes)
            known = [f"{name}.{option.name}" for option in fields(classes[name].Config)]
            for option in options:
                if f"{name}.{option}" not in known:
                    raise unknown("option", f"{name}.{option}", known)
        self.method_configs()
        if self.encoder_plugin and self.encoder_weights:
            raise InputError(f"{self.encoder} loads its own weights, so it takes no encoder_weights.")
        if self.encoder == SMALL_CNN or not self.pretrained:
            if self.encoder_weights:
                raise InputError("encoder_weights needs a timm encoder and pretrained: true.")
            if self.train.freeze_encoder:
                raise InputError(
                    f"train.freeze_encoder needs pretrained weights, and {self.encoder} has none here."
                )

    def with_train(self, **changes: Any) -> "Recipe":
        """Unlike `replace`, this resolves no name again, so it works where a plugin's file is missing."""
        object.__setattr__(changed := copy(self), "train", replace(self.train, **changes))
        return changed

    def method_configs(self) -> list[tuple[type[Method], Any]]:
        configs = []
        for cls, _ in self.methods:
            try:
                configs.append((cls, cls.Config(**self.options.get(cls.name, {}))))
            except InputError as error:
                raise InputError(f"{cls.name}.{error}") from None
        return configs

    def check(self, sources: int, workers: int = 1) -> None:
        """Refuses what cannot work, with every reason. It reads what methods declare, and names none."""
        self.train.check_batch(sources, workers)
        problems = [
            f"{' and '.join(owners)} both {task}; drop one"
            for hook, task in OWNED_HOOKS.items()
            if len(owners := self._owners(hook)) > 1
        ]
        problems += self._batch_problems(min(sources, self.train.domains_per_step), workers)
        for cls, config in self.method_configs():
            problems += [f"{cls.name} needs {need}" for need in cls.needs if not self._gives(need)]
            if issubclass(cls, LookAhead) and config.second_order and (owners := self._owners("gradients")):
                problems.append(f"{cls.name}.second_order cannot differentiate the gradient of {owners[0]}")
        if self.train.freeze_encoder and not self._gives("pretrained weights"):
            problems.append("train.freeze_encoder needs pretrained weights")
        if self.start_size and not takes_size(self.encoder_choice, self.start_size):
            problems.append("it takes one image size only, so set train.start_size to null")
        if problems:
            frozen = "frozen " * self.train.freeze_encoder
            raise InputError(f"{self.method} cannot train on {frozen}{self.encoder}: {'; '.join(problems)}.")

    def _owners(self, hook: str) -> list[str]:
        return [cls.name for cls, config in self.method_configs() if cls.uses(hook, config)]

    def _batch_problems(self, domains: int, workers: int) -> Iterator[str]:
        size, configs = self.train.batch_size, self.method_configs()
        rule = next((cls for cls, _ in configs if issubclass(cls, LookAhead)), None)
        for cls, config in configs:
            needed, is_inner = (
                cls.domains_needed(config),
                cls.groups_by_domain and not issubclass(cls, LookAhead),
            )
            if domains < needed:
                yield f"{cls.name} needs {needed} source domains in a step, and has {domains}"
            elif rule and is_inner and 0 < (inner := rule.inner_domains(domains)) < needed:
                yield f"{cls.name} compares {needed} domains, but {rule.name} passes on {inner} at a time"
            if size < (least := max(cls.min_batch, cls.min_worker_batch * workers)):
                yield f"{cls.name} needs a train.batch_size of at least {least}"
            elif cls.interleaves and workers > 1 and size % (2 * workers):
                yield f"{cls.name} needs a train.batch_size that is a multiple of {2 * workers}"

    def _gives(self, need: Need) -> bool:
        if need == "one image size":
            return self.start_size is None
        if need == "a linear classifier":
            return not self._owners("predictor")
        if need == "pretrained weights":
            return (
                loads_weights(self.encoder_choice)
                if self.encoder_plugin
                else self.pretrained and self.encoder != SMALL_CNN
            )
        return not self.train.freeze_encoder and (
            need == "a trainable encoder" or has_stages(self.encoder_choice)
        )

    @property
    def tests_last_epoch(self) -> bool:
        # Source validation says nothing about an adaptation.
        return self.adapts or any(own.cls.tests_last_epoch for own in self.methods)

    @property
    def adapts(self) -> bool:
        return any(cls.adapts(config) for cls, config in self.method_configs())

    @property
    def averages_flips(self) -> bool:
        return self.train.augment.flip == "always" and not self.train.freeze_encoder

    @property
    def warm_up(self) -> float:
        """The share of the run in which candidates cannot be compared yet, and no epoch is selected."""
        return max(self.train.warmup, *(cls.warm_up(config) for cls, config in self.method_configs()))

    @property
    def image_size(self) -> int:
        return self.train.image_size or self.encoder_choice.image_size

    @property
    def start_size(self) -> int | None:
        """None if the images do not grow."""
        start = self.train.start_size
        return start if start and start < self.image_size and not self.train.freeze_encoder else None

    @property
    def kept_side(self) -> int:
        """The shorter side that stored images need."""
        return kept_side(self.image_size, 1 if self.train.freeze_encoder else self.train.augment.crop)

    @property
    def encoder_choice(self) -> EncoderChoice:
        if plugin := self.encoder_plugin:
            size = self.train.image_size or getattr(plugin.loaded, "image_size", 224)
            return EncoderChoice(self.encoder, self.pretrained, size, plugin=plugin)
        name, own_size = resolve_encoder(self.encoder, self.pretrained and not self.encoder_weights)
        pretrained = self.pretrained and name != SMALL_CNN
        return EncoderChoice(name, pretrained, self.train.image_size or own_size, self.encoder_weights)

    def settings(self, sources: int) -> dict[str, Any]:
        """Plain values that are equal for two recipes if they train alike on this many source domains."""
        name, pretrained, image_size, weights_file, plugin = self.encoder_choice
        domains_per_step = min(sources, self.train.domains_per_step)
        train = replace(
            self.train, image_size=image_size, start_size=self.start_size, domains_per_step=domains_per_step
        )
        if train.freeze_encoder:
            train = replace(train, augment=NO_AUGMENTATION)
        methods = [
            {"name": cls.name, "version": cls.version, "options": settings_in_effect(config)}
            | ({"source": found.source} if found.source else {})
            for found, (cls, config) in zip(self.methods, self.method_configs(), strict=True)
        ]
        return {
            "methods": methods,
            "encoder": name,
            "pretrained": pretrained,
            "train": settings_in_effect(train),
        } | ({"encoder_weights": weights_identity(self.encoder_choice)} if weights_file or plugin else {})

    def build(
        self,
        classes: int,
        domains: int,
        hardware: Hardware,
        feature_width: int | None = None,
        steps: int = 1,
        images: int = 1,
        unlabelled: int = 1,
    ) -> Model:
        """With `feature_width`, a neck over a frozen encoder's features takes the encoder's place."""
        encoder = (
            Neck(feature_width, classes) if feature_width else build_encoder(self.encoder_choice, hardware)
        )
        has_visitors = any("an encoder with stages" in own.cls.needs for own in self.methods)
        stages = encoder.stage_widths() if has_visitors and isinstance(encoder, Encoder) else {}
        shapes = Shapes(
            encoder.map_width,
            encoder.feature_width,
            classes,
            domains,
            steps,
            stages,
            round(self.warm_up * steps),
            self.image_size,
            images,
            unlabelled,
            self.train.encoder_lr or self.train.lr,
        )
        methods = [cls(config, shapes) for cls, config in self.method_configs()]
        predictor = next(filter(None, (method.predictor() for method in methods)), None)
        network = hardware.place(Network(encoder, predictor or LinearPredictor(shapes), self.averages_flips))
        for method in methods:
            method.attach(network)
        model = hardware.place(Model(network, methods))
        # A plugin may keep state on the host, which a recorded step would freeze.
        model.is_replayable = not (self.encoder_plugin or any(own.source for own in self.methods))
        # Stage hooks change at every step, and compiled code has no second derivative.
        if hardware.compiles and not (
            has_visitors or feature_width or model.owner("episode") or model.owner("gradients")
        ):
            model.encode = torch.compile(model.encode, dynamic=False)
        return model
