"""Finds the files that a list or a table names, however its author's computer spelt them."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from orchestrator.data.names import name_key
from orchestrator.storage import Location, Remote, children, location

WRAPPERS = ("images", "kfold")


class Finder:
    def __init__(self, beside: Location, image_root: Location | None) -> None:
        """`beside` is the folder of the file that holds the paths."""
        self.beside, self.image_root = beside, image_root
        self._names = cache(_Names)
        self._folders = cache(self._possible_folders)

    def find(self, written: str) -> str | None:
        written = _as_path(written)
        folder, name = re.split(r"(?<=/)(?=[^/]*$)|^(?=[^/]*$)", written.replace("\\", "/"))
        for path, names in self._folders(folder):
            if found := names.file(name):
                return f"{path}/{found}"
        # A backslash may also be part of a name.
        return str(self.beside / written) if "\\" in written and (self.beside / written).is_file() else None

    def expected(self, written: str) -> str:
        """Where a missing file should have been."""
        path = location(_as_path(written).replace("\\", "/"))
        return str(path if isinstance(path, Remote) else (self.image_root or self.beside) / str(path))

    def _possible_folders(self, written: str) -> list[tuple[str, "_Names"]]:
        folders = dict.fromkeys(filter(None, self._candidates(written)))
        return [(str(folder).rstrip("/"), self._names(folder)) for folder in folders]

    def _candidates(self, written: str) -> Iterator[Location | None]:
        parts = [part for part in written.split("/") if part not in ("", ".")]
        if self.image_root:
            # The longest end of the path first. A bare name is tried only if no folder of it is here.
            found = [own for at in range(len(parts)) for own in self._below(self.image_root, parts[at:])]
            yield found[0] if found else self.image_root
        if written.startswith("/") or isinstance(location(written), Remote):
            yield location(written)
        elif not self.image_root:
            # Lists usually lie in a folder of their own, beside the images.
            yield from self._below(self.beside, parts) or self._below(self.beside.parent, parts)

    def _below(self, root: Location, parts: list[str]) -> list[Location]:
        walks = (self._walk(root, [*wrapper, *parts]) for wrapper in [(), *((name,) for name in WRAPPERS)])
        return [folder for folder in walks if folder]

    def _walk(self, folder: Location, parts: list[str]) -> Location | None:
        for part in parts:
            if part == "..":
                folder = folder.parent
            elif name := self._names(folder).folder(part):
                folder = folder / name
            else:
                return None
        return folder


class _Names:
    """A name matches as it is written, or else its only near spelling."""

    def __init__(self, folder: Location) -> None:
        try:
            entries = children(folder)
        except PermissionError:
            entries = {}
        self.file = _matcher([name for name, is_folder in entries.items() if not is_folder], _folded)
        self.folder = _matcher([name for name, is_folder in entries.items() if is_folder], name_key)


def _as_path(text: str) -> str:
    """As this system lists a UTF-8 name, also under an ASCII locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _matcher(names: list[str], key: Callable[[str], str]) -> Callable[[str], str | None]:
    exact = set(names)

    @cache
    def near() -> Mapping[str, str | None]:
        spellings: dict[str, str | None] = {}
        for name in names:
            spellings[key(name)] = None if key(name) in spellings else name
        return spellings

    return lambda name: name if name in exact else near().get(key(name))
