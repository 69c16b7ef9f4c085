"""Benchmarks that are published as arrays, written out as class folders.

The MNIST variants follow DomainBed (Gulrajani and Lopez-Paz, 2021), but are dealt with one fixed seed.
"""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.data import archives
from orchestrator.data.known import BENCHMARKS, MNIST
from orchestrator.data.unpacked import unpacked, version_of
from orchestrator.progress import progress
from orchestrator.storage import Location, children
from ssel.errors import InputError

Drawn = Iterator[tuple[str, str, Image.Image]]  # domain, class and image

LABEL_NOISE = 0.25
COLOR_NOISE = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}
TABLEAU_10 = "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf"
CIFAR_ARCHIVE, CIFAR_FOLDER = "cifar-10-python.tar.gz", "cifar-10-batches-py"


def mnist_variant(name: str, folders: Iterable[Location]) -> Path | None:
    wanted = [url.rpartition("/")[2] for url in MNIST.urls]
    for folder in folders:
        present = children(folder)
        names = [own if own in present else own.removesuffix(".gz") for own in wanted]
        if all(own in present for own in names):
            return _mnist_variant(name, [folder / own for own in names])
    return None


def _mnist_variant(name: str, files: list[Location]) -> Path:
    def write(folder: Path) -> None:
        arrays = [_read_idx(file) for file in files]
        images, digits = np.concatenate(arrays[0::2]), np.concatenate(arrays[1::2])
        rng = np.random.default_rng(0)
        order = rng.permutation(len(images))
        dealt = images[order], digits[order]
        variants = {"coloredmnist": _colored(*dealt, rng), "rotatedmnist": _rotated(*dealt)}
        _write(folder, name, variants.get(name) or _in_palettes(*dealt))

    return unpacked(name, [version_of(file) for file in files], write)


def _read_idx(file: Location) -> np.ndarray:
    try:
        data = gzip.decompress(file.read_bytes()) if file.name.endswith(".gz") else file.read_bytes()
        shape = np.frombuffer(data, ">u4", data[3], 4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (*archives.DAMAGE, gzip.BadGzipFile, ValueError, IndexError) as error:
        raise InputError(f"{file} is not a whole MNIST file ({error}). Move its folder away.") from error


def _colored(images: np.ndarray, digits: np.ndarray, rng: np.random.Generator) -> Drawn:
    """Class 1 is a digit below 5, with noise. It is mostly green, except in the last domain."""
    domains = list(COLOR_NOISE)
    for number, (image, digit) in enumerate(zip(images, digits, strict=True)):
        domain = domains[number % len(domains)]
        label = int((digit < 5) != (rng.random() < LABEL_NOISE))
        pixels = np.zeros((*image.shape, 3), np.uint8)
        pixels[:, :, label ^ int(rng.random() < COLOR_NOISE[domain])] = image
        yield domain, str(label), Image.fromarray(pixels)


def _rotated(images: np.ndarray, digits: np.ndarray) -> Drawn:
    angles = list(BENCHMARKS["rotatedmnist"].counts)
    for number, (image, digit) in enumerate(zip(images, digits, strict=True)):
        angle = angles[number % len(angles)]
        yield angle, str(digit), Image.fromarray(image).rotate(int(angle), Image.Resampling.BILINEAR)


def _in_palettes(images: np.ndarray, digits: np.ndarray) -> Drawn:
    """DomainLab's (Sun et al., 2024), but no digit is in two domains."""
    colors = np.array([*bytes.fromhex(TABLEAU_10)]).reshape(-1, 3)
    for number, (image, digit) in enumerate(zip(images, digits, strict=True)):
        domain, ink = number % len(colors), image[:, :, None] / 255
        pixels = ink * colors[domain] + (1 - ink) * colors[(3 - domain) % len(colors)]
        yield f"palette{domain}", str(digit), Image.fromarray(pixels.round().astype(np.uint8))


def cifar10(folders: Iterable[Location]) -> Path | None:
    for folder in folders:
        present = children(folder)
        if isinstance(folder, Path) and CIFAR_FOLDER in present:
            return _cifar10(folder)
        if CIFAR_ARCHIVE in present:
            return _cifar10(archives.unpack([folder / CIFAR_ARCHIVE]))
    return None


def _cifar10(root: Path) -> Path:
    def drawn() -> Drawn:
        from torchvision.datasets import CIFAR10

        for domain in ("train", "test"):
            try:
                # The files are pickles. This loads only those with the published checksums.
                part = CIFAR10(root, train=domain == "train")
            except RuntimeError as error:
                raise InputError(
                    f"{root / CIFAR_FOLDER} is not CIFAR-10 as published. Move it away."
                ) from error
            yield from ((domain, part.classes[label], image) for image, label in part)

    return unpacked(
        "cifar10", version_of(root / CIFAR_FOLDER), lambda folder: _write(folder, "cifar10", drawn())
    )


def _write(folder: Path, name: str, drawn: Drawn) -> None:
    total = sum(BENCHMARKS[name].counts.values())
    with progress(f"Writing {name}") as report:
        for number, (domain, label, image) in enumerate(drawn):
            (folder / domain / label).mkdir(parents=True, exist_ok=True)
            # Pillow's own format has no compressor whose version could change the bytes, and so the split.
            image.save(folder / domain / label / f"{number}.{'pgm' if image.mode == 'L' else 'ppm'}")
            report(number / total, f"{number:,} images")
