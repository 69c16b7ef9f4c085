import io

import numpy as np
import pytest
from PIL import Image

from ssel.images import decode, kept_side, try_decode


def encoded(image, kind="PNG", **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


@pytest.mark.parametrize(
    ("size", "stored"),
    [((227, 227), (227, 227)), ((1000, 500), (268, 536)), ((100, 40), (40, 100)), ((9000, 100), (100, 804))],
)
def test_enough_pixels_and_the_aspect_ratio_are_kept(size, stored):
    assert decode(encoded(Image.new("RGB", size), "JPEG"), kept_side(224, 0.7)).shape == (*stored, 3)


@pytest.mark.parametrize(("mode", "kind"), [("L", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("CMYK", "TIFF")])
def test_every_mode_keeps_its_colour(mode, kind):
    image = Image.new("RGB", (4, 4), (102, 102, 102)).convert(mode)
    assert (decode(encoded(image, kind), 8) == 102).all()


def test_a_black_drawing_on_a_transparent_ground_is_visible():
    image = Image.new("RGBA", (2, 1))
    image.putpixel((0, 0), (0, 0, 0, 255))
    assert decode(encoded(image), 8)[0, :, 0].tolist() == [0, 255]


@pytest.mark.parametrize("brightest", [4095, 65535])
def test_deep_images_are_scaled_not_clipped(brightest):
    levels = np.array([[0, brightest // 3, brightest]], np.uint16)
    assert decode(encoded(Image.fromarray(levels)), 8)[0, :, 0].tolist() == [0, 85, 255]


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(encoded(Image.new("RGB", (8, 4)), "JPEG", exif=exif), 16).shape == (8, 4, 3)


def test_an_image_beyond_the_pixel_limit_is_refused_by_its_header():
    header = b"P5 20000 14000 255 "
    with pytest.warns(Image.DecompressionBombWarning):
        assert try_decode(header, 8) == "20000 x 14000 px is above the limit of 268,435,456 pixels"
    assert "pixels" not in try_decode(b"P5 16320 12240 255 ", 8)  # a phone's 200 megapixels
