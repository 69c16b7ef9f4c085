"""Small pictures of single images, cut from the shards once and then kept in the run folder."""

import io
from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from orchestrator.data import shards
from orchestrator.grouping import grouped
from orchestrator.state.grid import Grid
from orchestrator.storage import Location, children, each, location
from ssel.files import write_whole

SIDE = 128
KEY_DIGITS = 16


def thumbnails(grid: Grid, keys: Collection[str]) -> dict[str, bytes]:
    """JPEGs, by the first digits of each file's SHA-256. Those that cannot be found are left out."""
    folder = grid.folder.path / "thumbnails"
    kept = children(folder)
    found = {key: (folder / f"{key}.jpg").read_bytes() for key in keys if f"{key}.jpg" in kept}
    if (missing := {*keys} - found.keys()) and (cache := grid.run.experiment.get("shard_cache")):
        # The run may have moved away from its shards, or be read-only.
        with suppress(OSError, pa.ArrowInvalid):
            found |= _cut(location(cache) / f"v{shards.FORMAT}", missing)
            for key in missing & found.keys():
                write_whole(folder / f"{key}.jpg", found[key])
    return found


def _cut(cache: Location, keys: set[str]) -> dict[str, bytes]:
    def search(path: Location) -> list[tuple[int, str, Location, int]]:
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            digests, heights = _read(path, ["digest", "height"]).to_pydict().values()
            return [
                (heights[place], digest[:KEY_DIGITS], path, place)
                for place, digest in enumerate(digests)
                if digest[:KEY_DIGITS] in keys and heights[place]
            ]
        return []

    def encode(path: Location) -> dict[str, bytes]:
        table = _read(path, ["width", "height", "image"])
        return {key: _jpeg(**table.slice(largest[key][1], 1).to_pylist()[0]) for key in by_shard[path]}

    paths = [cache / name for name in children(cache) if name.endswith(".parquet")]
    # The cache may hold an image at several sizes.
    hits = sorted(hit for own in each(search, paths, cache) for hit in own)
    largest = {key: (path, place) for _, key, path, place in hits}
    by_shard = grouped(largest, lambda key: largest[key][0])
    return {key: jpeg for own in each(encode, by_shard, cache) for key, jpeg in own.items()}


def _read(shard: Location, columns: list[str]) -> pa.Table:
    with shard.open("rb") as file:
        return pq.ParquetFile(file).read(columns)


def _jpeg(width: int, height: int, image: bytes) -> bytes:
    picture, file = Image.frombytes("RGB", (width, height), image), io.BytesIO()
    picture.thumbnail((SIDE, SIDE))
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()
