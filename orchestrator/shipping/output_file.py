"""The files that these commands write."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from orchestrator.storage import Location, require_folder, user_location
from ssel.errors import InputError, require
from ssel.files import atomic_path


def output_file(option: str, text: str, *suffixes: str) -> Location:
    """The suffix also keeps a slip of the hand from overwriting an image or a model."""
    path = user_location(option, text)
    require(text.lower().endswith(suffixes), option, text, f"a {' or '.join(suffixes)} file")
    require_folder(f"The place of {option}", path.parent)
    if path.is_dir():
        raise InputError(f"{option} must be a file, but {path} is a folder.")
    return path


def require_apart(option: str, path: Location | None, name: str, read: Location) -> None:
    if path == read:
        raise InputError(f"{option} would overwrite {name}, {read}. Name another file.")


@contextmanager
def writing_text(path: Location) -> Iterator[TextIO]:
    """The file appears whole or not at all. On a disk, it does not pile up in memory."""
    if isinstance(path, Path):
        with atomic_path(path) as scratch, scratch.open("w", -1, "utf-8", "backslashreplace", "") as file:
            yield file
    else:
        yield (text := io.StringIO())
        path.write_bytes(text.getvalue().encode(errors="backslashreplace"))
