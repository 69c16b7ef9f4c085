"""Methods with their defaults, on tasks where they should do well."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import ssel
from benchmarks.step import load_domain
from ssel.registry import METHODS
from tests.samples import CPU

pytestmark = pytest.mark.long


def colored_digits(color_noise, seed, count=6000):
    """ColoredMNIST's rule on scikit-learn's digits: the shape is right 75% of the time in every domain."""
    digits, rng = load_digits(), np.random.default_rng(seed)
    drawn = rng.integers(len(digits.target), size=count)
    labels = (digits.target[drawn] < 5) ^ (rng.random(count) < 0.25)
    images = np.zeros((count, 3, 8, 8), np.float32)
    inked = (digits.images[drawn] / 16 + rng.normal(0, 0.02, (count, 8, 8))).clip(0, 1)
    images[np.arange(count), (labels ^ (rng.random(count) < color_noise)).astype(int)] = inked
    return torch.from_numpy(images), torch.from_numpy(labels).long()


def perceptron():
    layers = [torch.nn.Linear(192, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()]
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)


def test_irm_and_vrex_beat_erm_when_the_colour_misleads():
    """As in IRM's paper: large batches, Adam, a late and large weight, and the last step."""
    sources, augment = (
        {"a": colored_digits(0.1, 0), "b": colored_digits(0.2, 1)},
        ssel.AugmentConfig(crop=1, flip=False, color=0, grey=0),
    )
    train = ssel.TrainConfig(
        epochs=1,
        steps_per_epoch=400,
        batch_size=2400,
        optimizer="adam",
        lr=1e-3,
        weight_decay=0,
        schedule="constant",
        image_size=8,
        augment=augment,
    )
    options = {name: {"weight": 1e4, "anneal": 0.3} for name in ("irm", "vrex")}
    accuracy = {}
    for method in ("erm", "irm", "vrex"):
        recipe = ssel.Recipe(method=method, options=options, encoder=f"{__name__}:perceptron", train=train)
        accuracy[method] = ssel.fit(sources, recipe, hardware=CPU).evaluate(colored_digits(0.9, 2)).accuracy
    print(accuracy)
    assert min(accuracy["irm"], accuracy["vrex"]) > accuracy["erm"] + 0.2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_clearly_above_chance_on_real_photographs(real_data, method):
    epochs = 6 if method == "masf" else 3  # only half of its images get a class loss
    # The default rate is for 96 images a step, and is scaled down with the batch.
    train = ssel.TrainConfig(epochs=epochs, steps_per_epoch=10, batch_size=8, image_size=64, lr=2e-3)
    recipe = ssel.Recipe(method=method, train=train)
    sources = {
        name: load_domain(real_data / "pacs_mini" / name, recipe.kept_side) for name in ("cartoon", "photo")
    }
    target = load_domain(real_data / "pacs_mini" / "sketch", recipe.kept_side) if recipe.adapts else None
    result = ssel.fit(sources, recipe, unlabelled=target)
    print(method, accuracy := result.history[result.progress.best_epoch - 1]["val_acc"])
    assert accuracy > 2 / 7
