"""Each file's SHA-256. A file is read again only if its size or its times have changed."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from orchestrator.progress import progress
from orchestrator.storage import (
    REQUESTS_AT_ONCE,
    Remote,
    StorageError,
    each,
    location,
    node_cache,
    read_unchanging,
)
from ssel.files import atomic_path

FORMAT = 1
FILES_PER_TASK = 64
SETTLED_NS = 2 * 10**9  # a file system's clock may be this coarse, so a newer file can change unnoticed

Stamp = tuple[int, int, int]  # size, modified, changed


@dataclass
class Digests:
    by_path: dict[str, str] = field(default_factory=dict)
    unopened: dict[str, str] = field(default_factory=dict)  # path -> reason


def hash_files(paths: list[str]) -> Digests:
    # Its first and last folder stand for the dataset; a wrong guess only costs time.
    folders = os.fsencode(f"{min(paths).rpartition('/')[0]} {max(paths).rpartition('/')[0]}")
    memory = node_cache() / "digests" / f"v{FORMAT}" / hashlib.sha256(folders).hexdigest()[:32]
    # For each file: 16 bytes that stand for its path and stamp, then the digest.
    stored = memory.read_bytes() if memory.exists() else b""
    known = {stored[at : at + 16]: stored[at + 16 : at + 48] for at in range(0, len(stored) - 47, 48)}
    listed, settled_before = _remote_stamps(paths), time.time_ns() - SETTLED_NS
    digests, records = Digests(), []

    def hash_some(start: int) -> None:
        for path in paths[start : start + FILES_PER_TASK]:
            try:
                stamp = listed.get(path) or _stamp(path)
                key = hashlib.blake2b(os.fsencode(f"{path}{stamp}"), digest_size=16).digest()
                digest = known.get(key) or hashlib.sha256(read_unchanging(location(path))).digest()
            except StorageError:
                raise
            except OSError as error:
                digests.unopened[path] = str(error.strerror)
                continue
            digests.by_path[path] = digest.hex()
            if max(stamp[1:]) < settled_before:
                records.append(key + digest)

    starts = iter(range(0, len(paths), FILES_PER_TASK))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if listed else 4) as pool, progress("Reading") as report:
        # In rounds, so that Ctrl-C or an outage does not wait for every file.
        while some := list(islice(starts, REQUESTS_AT_ONCE)):
            for _ in pool.map(hash_some, some):
                report(len(digests.by_path) / len(paths), f"{len(digests.by_path):,} of {len(paths):,} files")
    if any(record[:16] not in known for record in records):
        with suppress(OSError), atomic_path(memory) as scratch:  # it only saves time
            scratch.write_bytes(b"".join(records))
    return digests


def _stamp(path: str) -> Stamp:
    # Copying can keep the time of modification, but not that of the last change.
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remote_stamps(paths: list[str]) -> dict[str, Stamp]:
    """One listing tells of a thousand objects."""
    parents = map(location, {path.rpartition("/")[0] for path in paths})
    folders = [folder for folder in parents if isinstance(folder, Remote)]
    listings = each(lambda folder: folder.listing(recursive=False), folders, folders[0]) if folders else []
    return {
        f"{folder.scheme}://{info.path}": (info.size, info.mtime_ns, 0)
        for folder, listing in zip(folders, listings, strict=True)
        for info in listing
        if info.is_file
    }
