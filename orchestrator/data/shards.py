"""Ray Data decodes each image once, into Parquet shards that are named by their content.

A shard holds no path and no label, so a dataset that is moved, renamed or relabelled keeps its shards.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.progress import progress
from orchestrator.storage import Location, each, location, read_unchanging
from ssel.errors import InputError
from ssel.files import write_whole
from ssel.images import DECODER_VERSION, try_decode

FORMAT = 1
SHARD_BYTES = 48 * 2**20  # at most, for square images
MOST_IMAGES = 4096

SCHEMA = pa.schema(
    [
        ("digest", pa.string()),  # SHA-256 of the file
        ("height", pa.int32()),
        ("width", pa.int32()),
        ("error", pa.string()),  # why the file could not be decoded; then it has no pixels
        ("image", pa.large_binary()),  # [height, width, 3] uint8
    ],
    metadata={"format": str(FORMAT)},
)

Index = list[tuple[int, int, str | None]]  # each file's height, width and error


@dataclass(frozen=True)
class Shard:
    path: Location
    side: int
    files: dict[str, str]  # digest -> a file with that content, in the order of the digests


def plan_shards(files: dict[str, str], side: int, cache: Location) -> list[Shard]:
    limit = min(max(SHARD_BYTES // (3 * side * side), 1), MOST_IMAGES)
    shards = []
    for digests in _buckets(sorted(files), limit):
        name = hashlib.sha256(json.dumps([DECODER_VERSION, side, digests]).encode()).hexdigest()[:32]
        path = cache / f"v{FORMAT}" / f"{name}.parquet"
        shards.append(Shard(path, side, {digest: files[digest] for digest in digests}))
    return shards


def _buckets(digests: list[str], limit: int, bit: int = 255) -> Iterator[list[str]]:
    """Halve by the digests' leading bits, so that a new or changed file alters one bucket only."""
    if len(digests) > limit:
        for wanted in (0, 1):
            half = [digest for digest in digests if int(digest, 16) >> bit & 1 == wanted]
            yield from _buckets(half, limit, bit - 1)
    elif digests:
        yield digests


def write_shards(shards: Sequence[Shard], ray_options: dict[str, Any]) -> None:
    jobs = [
        json.dumps({"path": str(shard.path), "side": shard.side, "files": shard.files}) for shard in shards
    ]
    total, done = sum(len(shard.files) for shard in shards), 0
    with progress("Decoding") as report:
        report(0, f"{total:,} images")
        for row in items_dataset(jobs).map(_write_shard, **ray_options).iter_rows():
            if row["problem"]:
                raise OSError(row["problem"])
            done += row["images"]
            report(done / total, f"{done:,} of {total:,} images")


def items_dataset(items: list[str], *, in_order: bool = False) -> Any:
    """A quiet Ray dataset with one task for each item."""
    import ray.data

    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    dataset.context.raise_original_map_exception = True
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.execution_options.preserve_order = in_order
    return dataset


def _write_shard(row: dict[str, Any]) -> dict[str, Any]:
    job = json.loads(row["item"])
    try:
        files = list(job["files"].items())
        rows = each(lambda file: _decode_file(file[0], file[1], job["side"]), files, location(files[0][1]))
        table, sink = pa.Table.from_pylist(rows, SCHEMA), pa.BufferOutputStream()
        pq.write_table(table, sink, compression="lz4", use_dictionary=False, write_statistics=False)
        write_whole(location(job["path"]), memoryview(sink.getvalue()))
    except (OSError, InputError) as error:
        return {"images": 0, "problem": f"Cannot write a shard: {error}"}
    return {"images": len(rows), "problem": ""}


def _decode_file(digest: str, path: str, side: int) -> dict[str, Any]:
    data = read_unchanging(location(path))
    if hashlib.sha256(data).hexdigest() != digest:
        raise InputError(f"{path} changed while it was being read. Run the command again.")
    if isinstance(pixels := try_decode(data, side), str):
        return {"digest": digest, "error": pixels}
    return {"digest": digest, "height": pixels.shape[0], "width": pixels.shape[1], "image": pixels.tobytes()}


def _read(path: Location, columns: list[str]) -> pa.Table:
    with path.open("rb") as file:
        return pq.ParquetFile(file).read(columns, use_threads=False)


def read_index(path: Location) -> Index | None:
    """None if the shard is missing or damaged."""
    try:
        return list(zip(*_read(path, ["height", "width", "error"]).to_pydict().values(), strict=True))
    except (FileNotFoundError, pa.ArrowInvalid):
        return None


def read_pixels(paths: pa.Table) -> pa.Table:
    """A Ray Data task: the decoded images of the shards named in `paths`."""
    images = pa.concat_tables(_read(location(path), ["image"]) for path in paths["item"].to_pylist())
    return images.drop_null() if images["image"].null_count else images


def read_images(path: Location) -> list[np.ndarray]:
    rows = _read(path, ["height", "width", "image"]).drop_null().to_pylist()
    return [np.frombuffer(row["image"], np.uint8).reshape(row["height"], row["width"], 3) for row in rows]
