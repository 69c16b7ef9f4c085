"""The one decoder: an image file's bytes to RGB uint8."""

import io
import math

import numpy as np
from PIL import Image, ImageOps

# Part of every shard's name and every trial's identity. Raise it when the same bytes give other pixels.
DECODER_VERSION = 1

# A panorama is squeezed to this many kept sides, which bounds the memory of any batch it joins.
LONGEST_SIDES = 3

MOST_PIXELS = 2**28  # a 200-megapixel photograph passes, which it does not at Pillow's own limit
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)

_WIDE_MODES = ("I", "I;16", "I;16B", "I;16L", "F")


def kept_side(image_size: int, smallest_crop_area: float) -> int:
    """The shorter side at which the smallest square crop still holds `image_size` pixels."""
    return math.ceil(image_size / math.sqrt(smallest_crop_area))


def decode(data: bytes, side: int) -> np.ndarray:
    """Decode to [H, W, 3], upright, with the shorter side shrunk to `side` if it is longer."""
    with Image.open(io.BytesIO(data)) as opened:
        if math.prod(opened.size) > MOST_PIXELS:
            raise ValueError(
                f"{opened.width} x {opened.height} px is above the limit of {MOST_PIXELS:,} pixels"
            )
        # JPEG can skip detail while decoding; twice the kept side leaves the resampling filter its input.
        opened.draft(None, (2 * side, 2 * side))
        image = _to_rgb(ImageOps.exif_transpose(opened))
    scale = min(1, side / min(image.size))
    width, height = (min(round(length * scale), LONGEST_SIDES * side) for length in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def try_decode(data: bytes, side: int) -> np.ndarray | str:
    """The pixels, or why there are none."""
    try:
        return decode(data, side)
    except MemoryError:
        raise
    except Exception as error:  # each of Pillow's formats fails in its own way
        return (
            "empty"
            if not data
            else "not an image"
            if "cannot identify" in str(error)
            else str(error) or repr(error)
        )


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in _WIDE_MODES:
        # Pillow would clip these at 255. Scanners fill 10, 12 or 16 bits, so no fixed scale suits all.
        levels = np.nan_to_num(np.asarray(image, dtype=np.float64), posinf=0, neginf=0)
        levels -= min(levels.min(), 0)
        image = Image.fromarray(np.rint(levels * (255 / (levels.max() or 1))).astype(np.uint8))
    if image.has_transparency_data:
        # Transparent pixels are usually stored as black, which would hide a black drawing.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
