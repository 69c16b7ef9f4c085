"""Files that are never seen half-written, and that say which format they hold."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ssel.errors import InputError

UNFINISHED = ".*.partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has written all of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(UNFINISHED.replace("*", f"{path.name}.{uuid.uuid4().hex[:8]}"))
    try:
        yield scratch
        # Without this, a power cut can leave the new name on an empty file.
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_format(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(f"{path} has format {found}, and this release reads up to {supported}. Upgrade.")
