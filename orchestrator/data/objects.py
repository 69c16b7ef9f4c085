"""PyTorch `Dataset` objects, one for each domain."""

import hashlib
import io
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from orchestrator.data.manifest import ImageFile, Manifest, manifest_of, require_distinct
from orchestrator.data.unpacked import unpacked_root
from orchestrator.progress import progress
from ssel.errors import InputError
from ssel.files import atomic_path


def read_objects(datasets: Mapping[str, Any]) -> Manifest:
    require_distinct(datasets, "domains")
    domains: dict[str, list[ImageFile]] = {name: [] for name in datasets}
    for name, dataset in datasets.items():
        with progress(f"Reading {name}") as report:
            try:
                for image in _images(dataset):
                    domains[name].append(image)
                    report(None, f"{len(domains[name]):,} images")
            except Exception as error:  # the dataset is the user's code
                if isinstance(error, OSError) and str(unpacked_root()) in str(error.filename):
                    raise
                raise InputError(
                    f"Cannot read item {len(domains[name])} of domain {name}: {error}"
                ) from error
        if not domains[name]:
            raise InputError(f"Domain {name} has no items.")
    return manifest_of(domains)


def _images(dataset: Any) -> Iterator[ImageFile]:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        return (_image_file(item, dataset, None) for item in dataset)
    return (_item(dataset, index) for index in range(len(dataset)))


def _item(dataset: Any, index: int) -> ImageFile:
    """Looks through wrappers, since only the innermost dataset knows its files and its classes."""
    if type(dataset) is Subset:
        return _item(dataset.dataset, int(dataset.indices[index]))
    if type(dataset) is ConcatDataset:
        part = bisect_right(dataset.cumulative_sizes, index)
        return _item(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    is_plain = type(dataset).__name__ == "ImageFolder" and not (dataset.transform or dataset.target_transform)
    if is_plain and getattr(dataset.loader, "__module__", "").startswith("torchvision."):
        path, label = dataset.samples[index]
        return ImageFile(str(Path(path).absolute()), dataset.classes[label])
    samples = getattr(dataset, "samples", None)
    first = samples[index][0] if isinstance(samples, list) and isinstance(samples[index], tuple) else None
    return _image_file(dataset[index], dataset, first if isinstance(first, str | Path) else None)


def _image_file(item: Any, dataset: Any, original: str | Path | None) -> ImageFile:
    image, label = (item["image"], item["label"]) if isinstance(item, Mapping) else item[:2]
    if not isinstance(label, str):
        number = torch.as_tensor(label)
        if number.numel() != 1 or number != int(number) or number < 0:
            raise ValueError(f"a label must be a name or a whole number from 0, but is {label!r}.")
        # Each ImageFolder numbers its own classes, so the same number may mean different ones.
        names = None if getattr(dataset, "target_transform", None) else _class_names(dataset)
        label = str(names[int(number)] if names else int(number))
    return ImageFile(_as_file(image, original or getattr(image, "filename", None)), label.strip())


def _class_names(dataset: Any) -> Any:
    features = getattr(dataset, "features", None)  # Hugging Face's
    label = features.get("label") if isinstance(features, Mapping) else None
    names = getattr(label, "names", getattr(dataset, "classes", None))
    return names if isinstance(names, list | tuple) else None


def _as_file(image: Any, original: str | Path | None) -> str:
    if isinstance(image, str | os.PathLike):
        return str(Path(image).absolute())
    if isinstance(image, bytes):
        return _stored(image, lambda: image)
    picture = image if isinstance(image, Image.Image) else _picture(image)
    # The file itself, where it still shows these pixels: its bytes decide the split, as in a folder.
    if original and Path(original).is_file():
        with Image.open(original) as opened:
            if opened.size == picture.size and opened.convert(picture.mode).tobytes() == picture.tobytes():
                return str(Path(original).absolute())
    identity = repr((picture.mode, picture.size, picture.getpalette(), picture.info.get("transparency")))
    return _stored(identity.encode() + picture.tobytes(), lambda: _encoded(picture))


def _picture(image: Any) -> Image.Image:
    """Tensors are [C, H, W] and arrays [H, W, C], unless the shape allows only the other."""
    is_tensor = isinstance(image, torch.Tensor)
    values = image.detach().cpu().numpy() if is_tensor else np.asarray(image)
    if values.ndim == 3:
        may_lead, may_end = (length in (1, 3, 4) for length in values.shape[::2])
        values = values.transpose(1, 2, 0) if may_lead and (is_tensor or not may_end) else values
        values = values[:, :, 0] if values.shape[2] == 1 else values
    if values.ndim != 2 and values.shape[2:] not in [(3,), (4,)]:
        raise ValueError(f"an image must have 1, 3 or 4 channels, but has shape {[*values.shape]}.")
    if values.dtype not in (np.uint8, np.uint16):
        if not (values.dtype.kind == "f" and values.min() >= 0 and values.max() <= 1):
            raise ValueError("an image must be uint8, or floats in [0, 1]. Leave out Normalize.")
        values = np.rint(values * 255).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(values))


def _encoded(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "TIFF" if picture.mode in ("CMYK", "F", "I", "YCbCr", "LAB") else "PNG")
    return file.getvalue()


def _stored(identity: bytes, encode: Callable[[], bytes]) -> str:
    digest = hashlib.sha256(identity).hexdigest()
    if not (path := unpacked_root() / "objects" / digest[:2] / digest).exists():
        with atomic_path(path, durable=False) as scratch:
            scratch.write_bytes(encode())
    return str(path)
