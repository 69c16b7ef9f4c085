"""Smaller versions of a dataset, made of links."""

import random
from collections.abc import Container
from pathlib import Path

from orchestrator.data.config import DatasetConfig
from orchestrator.data.sources import read_source


def domains_of(data: Path) -> list[str]:
    return list(read_source(data, DatasetConfig()).domains)


def subset(data: Path, folder: Path, per_class: int, whole: Container[str] = ()) -> Path:
    """A seeded draw from each class of each domain, apart from the domains in `whole`."""
    rng = random.Random(0)
    for domain, images in read_source(data, DatasetConfig()).domains.items():
        for label in sorted({image.label for image in images}):
            paths = [Path(image.path) for image in images if image.label == label]
            (folder / domain / label).mkdir(parents=True)
            for path in paths if domain in whole else rng.sample(paths, min(per_class, len(paths))):
                (folder / domain / label / path.name).symlink_to(path)
    return folder
