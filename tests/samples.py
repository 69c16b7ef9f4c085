"""Small labelled images. A class is a pattern of stripes, and a domain is a tint."""

import numpy as np
import torch
from PIL import Image

import ssel

CPU = ssel.Hardware.detect("cpu", "fp32")


def striped(label, domain, rng, noise=20, size=16):
    rows, columns = np.indices((size, size))
    pattern = [rows // 2 % 2, columns // 2 % 2, (rows // 4 + columns // 4) % 2][label]
    tint = np.roll([150, 110, 130], domain) + 5 * domain
    pixels = 40 + pattern[:, :, None] * tint + rng.normal(0, noise, (size, size, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def tensor_domain(domain, per_class=10, noise=20):
    rng, labels = np.random.default_rng(domain), np.arange(3 * per_class) % 3
    images = np.stack([striped(label, domain, rng, noise) for label in labels])
    return torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(labels)


def tensor_sources(count=2, **options):
    return {f"d{domain}": tensor_domain(domain, **options) for domain in range(count)}


def write_dataset(root, domains=("a", "b", "c"), per_class=10, noise=20, classes=("flat", "tall", "tiled")):
    for number, domain in enumerate(domains):
        rng = np.random.default_rng([number, noise])
        for label, name in enumerate(classes):
            (root / domain / name).mkdir(parents=True)
            for index in range(per_class):
                Image.fromarray(striped(label, number, rng, noise)).save(
                    root / domain / name / f"{index}.png"
                )
    return root


def tiny_recipe(method="ssel", encoder="small_cnn", options=None, **train):
    settings = {"epochs": 3, "batch_size": 6, "image_size": 16, "lr": 0.05} | train
    return ssel.Recipe(
        method=method, encoder=encoder, options=options or {}, train=ssel.TrainConfig(**settings)
    )


def target_of(recipe, **options):
    """Unlabelled images, if the recipe wants them."""
    return tensor_domain(4, **options)[0] if recipe.adapts else None


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def held_out(part):
    return [target for fold in part.folds for target in fold.targets]
