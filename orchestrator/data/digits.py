"""The demo's dataset: the 1,797 handwritten digits that scikit-learn ships, dealt into four styles.

The images are from Alpaydin and Kaynak, "Optical Recognition of Handwritten Digits", UCI, 1998.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.data.unpacked import made_once
from orchestrator.storage import node_cache

NAME = "digits"
VERSION = 1
SIDE = 32


def _pencil(ink: Image.Image, rng: np.random.Generator) -> np.ndarray:
    return _paint(ink, rng.uniform(40, 90), rng.uniform(225, 255))


def _poster(ink: Image.Image, rng: np.random.Generator) -> np.ndarray:
    hard_edged = ink.point(lambda level: 255 * (level > 110))
    return _paint(hard_edged, rng.uniform(0, 110, 3), rng.uniform(150, 255, 3))


def _photocopy(ink: Image.Image, rng: np.random.Generator) -> np.ndarray:
    return _paint(ink, 30, 190) + rng.normal(0, 28, (SIDE, SIDE, 1))


def _notebook(ink: Image.Image, rng: np.random.Generator) -> np.ndarray:
    paper = np.full((SIDE, SIDE, 3), (250.0, 240.0, 190.0))
    paper[rng.integers(8) :: 8] = 200, 190, 200
    slanted = ink.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    return _paint(slanted, np.array([20, 40, 160]), paper)


def _paint(ink: Image.Image, pen: float | np.ndarray, paper: float | np.ndarray) -> np.ndarray:
    cover = np.asarray(ink)[:, :, None].repeat(3, axis=2) / 255
    return cover * pen + (1 - cover) * paper


STYLES = {"notebook": _notebook, "pencil": _pencil, "photocopy": _photocopy, "poster": _poster}


def digits_folder() -> Path:
    return made_once(node_cache() / f"{NAME}-{VERSION}", _draw)


def _draw(folder: Path) -> None:
    from sklearn.datasets import load_digits

    digits, rng, styles = load_digits(), np.random.default_rng(0), list(STYLES.items())
    # Dealt class by class, so that every style gets a quarter of each digit and no drawing is in two.
    for turn, number in enumerate(np.argsort(digits.target, kind="stable")):
        name, style = styles[turn % len(styles)]
        ink = Image.fromarray((digits.images[number] * (255 / 16)).astype(np.uint8))
        pixels = style(ink.resize((SIDE, SIDE), Image.Resampling.BICUBIC), rng)
        path = folder / name / str(digits.target[number]) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
