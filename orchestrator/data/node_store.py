"""Ray Data streams a domain's shards to each node once, into a file that all its trials memory-map."""

import hashlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock

from orchestrator.cluster.nodes import on_this_node
from orchestrator.data.prepare import PreparedDomain
from orchestrator.data.shards import items_dataset, read_pixels
from orchestrator.storage import node_cache
from ssel.files import UNFINISHED, atomic_path
from ssel.store import ImageStore

FORMAT = 1
READERS = 2

_opened: dict[Path, ImageStore] = {}


def open_store(domain: PreparedDomain) -> ImageStore:
    """The same object each time, so that its copy on a GPU is found again."""
    if (path := _path(domain)) not in _opened:
        fill_stores([domain])
        _opened[path] = ImageStore(np.memmap(path, np.uint8, "r"), domain.sizes)
    return _opened[path]


def fill_stores(domains: Iterable[PreparedDomain]) -> None:
    wanted = {_path(domain): domain for domain in domains}
    if all(_is_whole(*own) for own in wanted.items()):
        return
    with FileLock(_folder() / ".lock"):
        for abandoned in _folder().glob(UNFINISHED):
            abandoned.unlink()
        if missing := {path: domain for path, domain in wanted.items() if not _is_whole(path, domain)}:
            _stream(missing)


def _is_whole(path: Path, domain: PreparedDomain) -> bool:
    expected = 3 * domain.sizes.prod(axis=1).sum() + ImageStore.padding(domain.sizes)
    return path.exists() and path.stat().st_size == expected


def _stream(missing: dict[Path, PreparedDomain]) -> None:
    shards = items_dataset(
        [str(shard) for domain in missing.values() for shard in domain.shards], in_order=True
    )
    tables = shards.map_batches(read_pixels, batch_size=1, batch_format="pyarrow", **on_this_node(READERS))
    batches: Iterable[pa.Table] = tables.iter_batches(batch_size=None, batch_format="pyarrow")
    images = (image.as_buffer() for batch in batches for image in batch["image"])
    for path, domain in missing.items():
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            file.writelines(islice(images, len(domain.sizes)))
            if file.tell() != 3 * domain.sizes.prod(axis=1).sum():
                raise OSError(f"The shards in {domain.shards[0].parent} do not hold the expected pixels.")
            file.write(bytes(ImageStore.padding(domain.sizes)))


def _folder() -> Path:
    return node_cache() / "stores" / f"v{FORMAT}"


def _path(domain: PreparedDomain) -> Path:
    digest = hashlib.sha256(" ".join(shard.name for shard in domain.shards).encode())
    return _folder() / f"{digest.hexdigest()[:32]}.rgb"
