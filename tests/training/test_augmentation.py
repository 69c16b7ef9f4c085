import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as reference

import ssel
from ssel.augment import Views, random_views, whole_views
from ssel.config import NO_AUGMENTATION
from ssel.store import ImageStore
from ssel.transforms import render
from tests.samples import CPU

sizes = st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=5)


def shown(images, views, size, hardware=CPU, on_device=False):
    store = ImageStore.of(images)
    crops = (store.to(hardware.device) if on_device else store).read(
        np.arange(len(images)), views.boxes, hardware
    )
    return render(crops, views, size, hardware).float()


@given(sizes, st.integers(0, 99), st.booleans())
def test_crops_and_flips_of_mixed_sizes_equal_pillows(shapes, seed, on_device):
    rng = np.random.default_rng(seed)
    images = [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]
    views = random_views(np.array(shapes), ssel.AugmentConfig(crop=0.3, color=0, grey=0), rng)
    for image, (top, left, height, width), flipped, ours in zip(
        images, views.boxes, views.flipped, shown(images, views, 16, on_device=on_device), strict=True
    ):
        assert top + height <= image.shape[0] and left + width <= image.shape[1]
        crop = Image.fromarray(image[top : top + height, left : left + width])
        expected = reference.to_tensor(crop.resize((16, 16), Image.Resampling.BILINEAR))
        assert torch.allclose(ours, expected.flip(2) if flipped else expected, atol=1.01 / 255)


def test_bf16_is_within_two_grey_levels_on_average():
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (50, 70, 3), np.uint8)]
    views = random_views(np.array([[50, 70]]), ssel.AugmentConfig(), rng)
    gap = shown(images, views, 32) - shown(images, views, 32, ssel.Hardware.detect("cpu", "bf16"))
    assert gap.abs().mean() < 2 / 255


@pytest.mark.parametrize("shape", [(200, 200), (200, 300), (100, 300)])
def test_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    image = torch.empty(3, *shape)
    theirs = np.array([RandomResizedCrop.get_params(image, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(1500)])
    ours = random_views(np.tile(shape, (1500, 1)), ssel.AugmentConfig(), np.random.default_rng(0)).boxes
    assert ours.mean(axis=0) == pytest.approx(theirs.mean(axis=0), abs=2)
    assert ours.std(axis=0) == pytest.approx(theirs.std(axis=0), abs=2)


class FixedDraws:
    """Brightness 1.1, contrast 0.8, saturation 1.2, and a hue turn of a third."""

    def uniform(self, low, high, shape):
        return np.reshape([0.1, -0.2, 0.2] if len(shape) == 4 else [1 / 3], shape)

    def random(self, shape):
        return np.full(shape, 0.9)


def test_colour_map_equals_torchvisions_adjustments():
    image = np.random.default_rng(0).integers(70, 180, (8, 8, 3), np.uint8)
    views = random_views(np.array([[8, 8]]), ssel.AugmentConfig(crop=1), FixedDraws())
    expected = reference.adjust_contrast(reference.adjust_brightness(reference.to_tensor(image), 1.1), 0.8)
    expected = reference.adjust_hue(reference.adjust_saturation(expected, 1.2), 1 / 3)
    assert torch.allclose(shown([image], views, 8)[0], expected, atol=1e-3)


def test_every_image_has_its_own_draw_at_the_stated_rates():
    views = random_views(np.tile([40, 40], (2000, 1)), ssel.AugmentConfig(), np.random.default_rng(0))
    is_grey = np.isclose(views.colors[:, 0], views.colors[:, 1]).all(axis=1)
    assert (views.flipped.mean(), is_grey.mean()) == pytest.approx((0.5, 0.1), abs=0.03)


def test_switches_turn_everything_off():
    shapes = np.tile([30, 50], (20, 1))
    views, whole = random_views(shapes, NO_AUGMENTATION, np.random.default_rng(0)), whole_views(shapes)
    assert isinstance(views, Views) and views.colors is None and not views.flipped.any()
    assert (views.boxes == whole.boxes).all()
