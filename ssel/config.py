"""The training settings that every method shares."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeVar

from ssel.errors import require, unknown
from ssel.metrics import METRICS

Value = TypeVar("Value")


def neutral(value: Value) -> Value:
    """The default of an option that was added to a released config. At this value it is in no identity."""
    return field(default=value, metadata={"neutral": value})


SIZE_STEP = 16  # pixels; each new size makes a GPU choose its kernels again
SWITCHES = {  # the values that false and true stand for
    "crop": (1.0, 0.7),
    "color": (0.0, 0.3),
    "grey": (0.0, 0.1),
    "rotate": (0.0, 30.0),
    "tone": (0.0, 0.5),
    "erase": (0.0, 0.25),
}


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    """DomainBed's augmentation (Gulrajani and Lopez-Paz, 2021). False turns a part off."""

    crop: float | bool = 0.7  # the smallest share of the image's area; 1 keeps the whole image
    flip: Literal["always"] | bool = True  # always: also when predicting, where both views are averaged
    color: float | bool = 0.3  # jitter of brightness, contrast, saturation and hue
    grey: float | bool = 0.1  # the probability of dropping colour
    rotate: float | bool = neutral(0.0)  # degrees, with half as much shear
    tone: float | bool = neutral(0.0)  # the probability of solarising, posterising or a gamma curve
    erase: float | bool = neutral(0.0)  # the probability of greying out a box

    def __post_init__(self) -> None:
        for name, (off, on) in SWITCHES.items():
            if isinstance(switch := getattr(self, name), bool):
                object.__setattr__(self, name, on if switch else off)
        require(
            self.flip in (True, False, "always"), "train.augment.flip", self.flip, "true, false or always"
        )
        require(0 <= self.rotate <= 180, "train.augment.rotate", self.rotate, "between 0 and 180")
        require(0 < self.crop <= 1, "train.augment.crop", self.crop, "above 0 and at most 1")
        require(0 <= self.color <= 0.5, "train.augment.color", self.color, "between 0 and 0.5")
        for name in ("grey", "tone", "erase"):
            require(
                0 <= getattr(self, name) <= 1, f"train.augment.{name}", getattr(self, name), "between 0 and 1"
            )


NO_AUGMENTATION = AugmentConfig(crop=1.0, flip=False, color=0.0, grey=0.0)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    epochs: int = 30
    batch_size: int = 32  # per source domain, summed over the workers
    domains_per_step: int = 8
    lr: float = 1e-2
    weight_decay: float = 5e-4
    image_size: int | None = None  # None: the encoder's own
    steps_per_epoch: int | None = None  # None: one pass over as many images as the sources hold
    min_epoch_steps: int = neutral(1)  # however few images that pass has
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    optimizer: Literal["sgd", "adam", "adamw"] = neutral("sgd")
    schedule: Literal["step", "cosine", "constant"] = neutral("step")
    warmup: float = neutral(0.0)  # the share of the run in which the rates rise
    encoder_lr: float | None = neutral(None)  # None: `lr`
    clip_norm: float | None = neutral(None)
    freeze_batch_norm: bool = neutral(False)  # the encoder's statistics
    dropout: float = neutral(0.0)
    label_smoothing: float = neutral(0.0)
    balance_classes: bool = neutral(False)
    freeze_encoder: bool = neutral(False)
    start_size: int | None = neutral(None)  # of the first epoch's images, which grow to `image_size`
    subset: int | None = neutral(None)  # train on this many images, with the classes balanced
    select_by: str = neutral("accuracy")  # the metric that picks epochs and candidates

    def __post_init__(self) -> None:
        for name in (
            "epochs",
            "batch_size",
            "domains_per_step",
            "steps_per_epoch",
            "min_epoch_steps",
            "subset",
        ):
            value = getattr(self, name)
            require(value is None or value >= 1, f"train.{name}", value, "at least 1")
        for name in ("lr", "encoder_lr", "clip_norm"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"train.{name}", value, "a positive number")
        for name in ("warmup", "dropout", "label_smoothing"):
            require(0 <= getattr(self, name) < 1, f"train.{name}", getattr(self, name), "from 0 to below 1")
        require(
            self.optimizer in ("sgd", "adam", "adamw"),
            "train.optimizer",
            self.optimizer,
            "sgd, adam or adamw",
        )
        require(
            self.schedule in ("step", "cosine", "constant"),
            "train.schedule",
            self.schedule,
            "step, cosine or constant",
        )
        require(0 <= self.weight_decay < math.inf, "train.weight_decay", self.weight_decay, "0 or more")
        if self.select_by not in METRICS:
            raise unknown("train.select_by", self.select_by, METRICS)
        for name in ("image_size", "start_size"):
            size = getattr(self, name)
            require(size is None or 8 <= size <= 2048, f"train.{name}", size, "between 8 and 2048")

    @property
    def score_column(self) -> str:
        """The column of the history that selection maximises."""
        return "val_acc" if self.select_by == "accuracy" else "val_score"

    def size_in(self, epoch: int, image_size: int) -> int:
        """Of the training images, with epochs counted from 0."""
        if self.start_size is None or self.start_size >= image_size or epoch == self.epochs - 1:
            return image_size
        grown = (image_size - self.start_size) * epoch / (self.epochs - 1)
        return min(self.start_size + SIZE_STEP * round(grown / SIZE_STEP), image_size)

    def step_images(self, sources: int) -> int:
        return self.batch_size * min(sources, self.domains_per_step)

    def epoch_steps(self, training_images: int, sources: int) -> int:
        images = min(training_images, self.subset or training_images)
        return self.steps_per_epoch or max(
            math.ceil(images / self.step_images(sources)), self.min_epoch_steps
        )

    def check_batch(self, sources: int, workers: int) -> None:
        size = self.batch_size
        require(size % workers == 0, "train.batch_size", size, f"a multiple of workers ({workers})")
        per_worker = self.step_images(sources) // workers
        require(per_worker >= 2, "train.batch_size", size, "large enough to give each worker 2 images a step")


def settings_in_effect(config: Any) -> dict[str, Any]:
    """A config as plain values, for identities.

    A `neutral` option is left out at its default. Without that, adding one would give every stored
    trial a new identity.
    """
    settings = {}
    for option in fields(config):
        value = getattr(config, option.name)
        if "neutral" not in option.metadata or value != option.metadata["neutral"]:
            settings[option.name] = settings_in_effect(value) if is_dataclass(value) else value
    return settings
