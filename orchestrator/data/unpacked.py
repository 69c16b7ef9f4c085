"""Images that are not files yet are written to the cache once, and read from there like any folder."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from orchestrator.storage import Location, Remote, node_cache

FORMAT = 1


def unpacked_root() -> Path:
    return node_cache() / "unpacked" / f"v{FORMAT}"


def unpacked(name: str, identity: object, write: Callable[[Path], object]) -> Path:
    """The folder that `write` filled, now or for the same `identity` earlier."""
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    return made_once(unpacked_root() / f"{name[:50]}-{digest}", write)


def made_once(folder: Path, write: Callable[[Path], object]) -> Path:
    """It never exists half made."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = folder.with_name(f".{folder.name}.partial")
        with FileLock(node_cache() / "locks" / hashlib.sha256(bytes(folder)).hexdigest()[:16]):
            if not folder.exists():
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                try:
                    write(scratch)
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    return folder


def version_of(file: Location) -> list[object]:
    """Changes whenever the file does."""
    if isinstance(file, Remote):
        return [str(file), (info := file.info()).size, info.mtime_ns]
    return [str(file), (status := file.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns]
