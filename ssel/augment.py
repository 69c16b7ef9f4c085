"""Each image's augmentation, drawn on the host as a few numbers that `transforms` applies on the device."""

from dataclasses import dataclass

import numpy as np

from ssel.config import AugmentConfig
from ssel.strong_augment import draw_changes

LUMA = np.array([0.299, 0.587, 0.114])
CROP_ASPECT = 4 / 3  # a crop's width over its height lies between this and its inverse
CROP_ATTEMPTS = 10

_TO_GREY = np.tile(LUMA, (3, 1))
_ALONG_GREY = np.full((3, 3), 1 / 3)
_AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


@dataclass(frozen=True)
class Views:
    """How each image of a batch is shown."""

    boxes: np.ndarray  # [n, 4]: top, left, height, width
    flipped: np.ndarray  # [n]
    colors: np.ndarray | None  # [n, 3, 4]: new RGB from (R, G, B, the view's mean grey)
    changes: np.ndarray | None = None  # [n, 11], for `strong_augment`

    def take(self, which: np.ndarray) -> "Views":
        return Views(*(None if own is None else own[which] for own in vars(self).values()))  # type: ignore[arg-type]


def whole_views(sizes: np.ndarray) -> Views:
    return Views(np.hstack([np.zeros_like(sizes), sizes]), np.zeros(len(sizes), bool), None)


def random_views(sizes: np.ndarray, config: AugmentConfig, rng: np.random.Generator) -> Views:
    count = len(sizes)
    boxes = _random_boxes(sizes, config.crop, rng) if config.crop < 1 else whole_views(sizes).boxes
    flipped = (rng.random(count) < 0.5) & bool(config.flip)
    colors = _random_colors(count, config, rng) if config.color or config.grey else None
    return Views(boxes, flipped, colors, draw_changes(count, config, rng))


def _random_boxes(sizes: np.ndarray, smallest_area: float, rng: np.random.Generator) -> np.ndarray:
    """The distribution of torchvision's RandomResizedCrop, with all attempts made at once."""
    count = len(sizes)
    areas = sizes.prod(axis=1)[:, None] * rng.uniform(smallest_area, 1, (count, CROP_ATTEMPTS))
    aspects = CROP_ASPECT ** rng.uniform(-1, 1, (count, CROP_ATTEMPTS))
    attempts = np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2))).astype(np.int64)
    fits = ((attempts >= 1) & (attempts <= sizes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)
    central = np.minimum(sizes, np.rint(sizes[:, ::-1] * CROP_ASPECT).astype(np.int64))
    extents = np.where(found, attempts[np.arange(count), fits.argmax(axis=1)], central)
    corners = np.where(found, rng.integers(sizes - extents + 1), (sizes - extents) // 2)
    return np.hstack([corners, extents])


def _random_colors(count: int, config: AugmentConfig, rng: np.random.Generator) -> np.ndarray:
    """Brightness, contrast, saturation, hue and greyscale folded into one affine map per image."""
    brightness, contrast, saturation = 1 + rng.uniform(-config.color, config.color, (3, count, 1, 1))
    angle = 2 * np.pi * rng.uniform(-config.color, config.color, (count, 1, 1))
    hue = _ALONG_GREY + np.cos(angle) * (np.eye(3) - _ALONG_GREY) + np.sin(angle) * _AROUND_GREY
    mix = hue @ (saturation * np.eye(3) + (1 - saturation) * _TO_GREY)
    mix = np.where(rng.random((count, 1, 1)) < config.grey, _TO_GREY @ mix, mix)
    # `mix` leaves grey alone, so contrast's pull towards the mean grey passes through it unchanged.
    towards_mean = np.broadcast_to(1 - contrast, (count, 3, 1))
    return (brightness * np.concatenate([contrast * mix, towards_mean], axis=2)).astype(np.float32)
