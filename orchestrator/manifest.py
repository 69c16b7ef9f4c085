"""Reads `<domain>/<class>/<image>` folders into a manifest."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.names import name_key
from ssel.errors import InputError

IMAGE_NAME = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|p[bgp]m)$", re.IGNORECASE)
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "crossval", "test", "testing", "full"}
EXPECTED = "Expected <domain>/<class>/<image>, with at least 2 domains"


class ImageFile(NamedTuple):
    path: str
    label: str  # the class's name, spelt alike in all domains


@dataclass(frozen=True)
class Manifest:
    domains: dict[str, list[ImageFile]]  # in the order of their names

    def classes(self, domain: str) -> set[str]:
        return {image.label for image in self.domains[domain]}


def read_folders(root: Path) -> Manifest:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder." if root.exists() else f"There is no folder {root}.")
    try:
        folders = _image_folders(root)
        # Archives unpack into a wrapper, such as PACS/kfold.
        while len(folders) == 1 and not _holds_classes(folders[0]) and _image_folders(folders[0]):
            root, folders = folders[0], _image_folders(folders[0])
        _check_layout(root, folders)
        spellings: dict[str, str] = {}
        manifest = Manifest({folder.name: _read_domain(folder, spellings) for folder in folders})
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    _check_classes(root, manifest)
    return manifest


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(visible, key=lambda entry: (name_key(entry.name), entry.name))


def _is_image(entry: os.DirEntry[str]) -> bool:
    return bool(IMAGE_NAME.search(entry.name)) and not entry.is_dir()


def _images_below(folder: str | Path) -> Iterator[str]:
    for entry in _entries(folder):
        if _is_image(entry):
            yield entry.path
        elif entry.is_dir():
            yield from _images_below(entry.path)


def _image_folders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if entry.is_dir() and any(_images_below(entry.path))]


def _holds_classes(folder: Path) -> bool:
    return any(_is_image(entry) for inner in _image_folders(folder) for entry in _entries(inner))


def _check_layout(root: Path, folders: list[Path]) -> None:
    if not (example := next(_images_below(root), None)):
        raise InputError(f"{root} holds no JPEG, PNG, TIFF or other image file. {EXPECTED}.")
    if len(folders) < 2:
        raise InputError(f"{root} holds one domain only, as in {os.path.relpath(example, root)}. {EXPECTED}.")
    for folder in folders:
        loose = next((entry.path for entry in _entries(folder) if _is_image(entry)), None)
        are_splits = {name_key(inner.name) for inner in _image_folders(folder)} <= SPLIT_NAMES
        # As in train/<domain>/<class>, where the domains would pass for classes.
        is_split = name_key(folder.name) in SPLIT_NAMES and not _holds_classes(folder)
        if loose or are_splits or is_split:
            found = os.path.relpath(loose or next(_images_below(folder)), root)
            raise InputError(f"{root} holds {found}. {EXPECTED}.")
    for key, count in Counter(name_key(folder.name) for folder in folders).items():
        if count > 1:
            twins = " and ".join(folder.name for folder in folders if name_key(folder.name) == key)
            raise InputError(f"{twins} in {root} name the same domain. Merge or rename them.")


def _read_domain(folder: Path, spellings: dict[str, str]) -> list[ImageFile]:
    images = []
    for inner in _image_folders(folder):
        label = spellings.setdefault(name_key(inner.name), inner.name)
        images += [ImageFile(path, label) for path in _images_below(inner)]
    return images


def _check_classes(root: Path, manifest: Manifest) -> None:
    classes = {domain: manifest.classes(domain) for domain in manifest.domains}
    holders = Counter(label for labels in classes.values() for label in labels)
    if len(holders) < 2:
        raise InputError(f"{root} holds one class only: {', '.join(holders)}.")
    unmatched = []
    for domain, labels in classes.items():
        own = sorted(label for label in labels if holders[label] == 1)
        if 2 * len(own) > len(labels):
            unmatched.append(f"{domain} has {', '.join(own[:10])}{', ...' if len(own) > 10 else ''}")
    if unmatched:
        raise InputError(
            f"The domains in {root} name their classes differently: only {'; only '.join(unmatched)}. "
            "Give each class the same folder name in every domain."
        )
