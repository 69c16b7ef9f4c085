"""Files that are never seen half-written, and that say which format they hold."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from ssel.errors import InputError

UNFINISHED = ".*.partial"


class Blob(Protocol):
    """A file in an object store, where a write is whole or nothing."""

    def read_bytes(self) -> bytes: ...

    def write_bytes(self, data: Any) -> object: ...


def write_whole(path: Path | Blob, data: bytes | memoryview) -> None:
    if isinstance(path, Path):
        with atomic_path(path) as scratch:
            scratch.write_bytes(data)
    else:
        path.write_bytes(data)


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has written all of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(UNFINISHED.replace("*", f"{path.name}.{uuid.uuid4().hex[:8]}"))
    try:
        yield scratch
        if durable:
            # Without this, a power cut can leave the new name on an empty file.
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk does not say which it is
        raise
    finally:
        scratch.unlink(missing_ok=True)


def check_format(path: object, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(f"{path} has format {found}, and this release reads up to {supported}. Upgrade.")
