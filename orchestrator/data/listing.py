"""Every visible file below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.progress import progress
from orchestrator.storage import Location, Remote
from ssel.errors import InputError

HIDDEN = (".", "__MACOSX", "@eaDir")

Tree = dict[str, "Tree | None"]  # a folder by its names; None is a file


def read_tree(root: Location) -> Tree:
    tree: Tree = {}
    count = 0
    with progress("Listing") as report:
        for folder, names in _remote(root) if isinstance(root, Remote) else _local(root, (), ()):
            inner = tree
            for part in folder:
                inner = inner.setdefault(part, {})  # type: ignore[assignment]
            inner.update(dict.fromkeys(names))
            count += len(names)
            report(None, f"{count:,} files")
    return tree


def files_of(tree: Tree, prefix: str = "") -> Iterator[str]:
    for name in sorted(tree):
        if (inner := tree[name]) is None:
            yield prefix + name
        else:
            yield from files_of(inner, f"{prefix}{name}/")


def _local(
    folder: Path, parts: tuple[str, ...], above: tuple[Path, ...]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    # A link that leads back up would repeat every image without end.
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        visible = {own.name: own.is_dir() for own in entries if not own.name.startswith(HIDDEN)}
    for name, is_folder in visible.items() if len(parts) < 2 else ():
        if not (is_folder or "." in name or (folder / name).exists()):
            raise InputError(f"{folder / name} is a link to nothing. Mount its target, or remove the link.")
    yield parts, [name for name, is_folder in visible.items() if not is_folder]
    for name, is_folder in visible.items():
        if is_folder and name != "lost+found":
            yield from _local(folder / name, (*parts, name), (*above, real))


def _remote(root: Remote) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    for info in root.listing(recursive=True):
        *folder, name = parts = info.path.removeprefix(f"{root.key}/").split("/")
        if info.is_file and not any(part.startswith(HIDDEN) for part in parts):
            yield tuple(folder), [name]
