"""Tells what kind of source a path is, and reads it."""

import errno
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from orchestrator.data import archives
from orchestrator.data.config import DatasetConfig
from orchestrator.data.csv_manifest import read_csv
from orchestrator.data.folders import LayoutError, read_folders
from orchestrator.data.listing import files_of, read_tree
from orchestrator.data.lists import NoListError, read_lists
from orchestrator.data.manifest import Manifest
from orchestrator.data.names import is_image_name
from orchestrator.storage import Location, Remote, StorageError, children
from orchestrator.text import read_text
from orchestrator.wording import some
from ssel.errors import InputError

TABLES, LISTS, PARQUET = (".csv", ".tsv"), (".txt", ".lst"), (".parquet",)
NOT_LISTS = ("readme", "license", "licence")


def read_source(source: Location, config: DatasetConfig) -> Manifest:
    for own in (source, config.image_root):
        if isinstance(own, Remote):
            own.check_bucket()
    try:
        if config.image_root and not config.image_root.is_dir():
            raise InputError(f"image_root must be a folder, but there is no folder {config.image_root}.")
        if source.is_dir():
            return _read_folder(source, config)
        if source.is_file():
            return _read_files([source], config)
        names = sorted(name for name in children(source.parent) if fnmatchcase(name, source.name))
        if not names:
            raise InputError(f"There is no folder or file {source}.")
        return _read_files([source.parent / name for name in names], config)
    except StorageError:
        raise
    except OSError as error:
        if not str(error.filename).startswith(str(source.parent)) or error.errno == errno.ENOSPC:
            raise
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _read_files(files: list[Location], config: DatasetConfig) -> Manifest:
    names, follow_split = [file.name.lower() for file in files], config.splits != "random"
    if all(map(archives.SUFFIX.search, names)):
        folder = archives.unpack(files)
        try:
            return _read_folder(folder, config, is_archive=True)
        except InputError as error:
            raise InputError(str(error).replace(str(folder), str(files[0]))) from error
    if all(name.endswith(PARQUET) for name in names):
        from orchestrator.data.parquet import read_parquet

        return read_parquet(files, config.image_root, config.columns, follow_split)
    if len(files) == 1 and (names[0].endswith(TABLES) or _has_header(files[0], config)):
        return read_csv(files[0], config.image_root, config.columns, follow_split)
    if all(name.endswith(LISTS) for name in names):
        return read_lists(files, config.image_root)
    raise InputError(
        f"Cannot read {some(map(str, files), 3)}. A dataset is a folder, one .csv file (save a spreadsheet "
        "as CSV), .txt lists, .parquet files, or zip or tar archives."
    )


def _has_header(file: Location, config: DatasetConfig) -> bool:
    """Excel gives tab-separated tables the suffix .txt."""
    domain = config.columns.get("domain", "domain").casefold()
    lines = read_text(file).casefold().splitlines()[:50] if file.name.lower().endswith(LISTS + TABLES) else []
    return any(
        domain in (cell.strip(' "') for cell in line.replace(",", "\t").replace(";", "\t").split("\t"))
        for line in lines
    )


def _read_folder(root: Location, config: DatasetConfig, *, is_archive: bool = False) -> Manifest:
    """Class folders come first. Lists, tables and archives are read if asked for, or if there are none."""
    tree = read_tree(root)
    others = [root / name for name in files_of(tree) if not is_image_name(name)]
    tables = next(_by_depth(others, TABLES), [])
    # A table inside an archive cannot be named.
    if is_archive and len(tables) == 1 and _has_header(tables[0], config):
        return _read_files(tables, config)
    try:
        manifest = read_folders(root, tree)
    except LayoutError:
        packed = [file for file in others if file.parent == root and archives.SUFFIX.search(file.name)]
        if manifest_of_others := _read_other_files(others, config):
            return manifest_of_others
        # An archive inside an archive would escape the limit on unpacked bytes.
        if packed and not is_archive:
            return _read_files(packed, config)
        raise
    has_splits = any(image.splits for images in manifest.domains.values() for image in images)
    if config.image_root or config.columns or (config.splits == "official" and not has_splits):
        return _read_other_files(others, config) or manifest
    if tables:
        manifest.notes.append(f"The folders are read, not {tables[0]}. Name that file to read it.")
    return manifest


def _by_depth(files: list[Location], suffixes: tuple[str, ...]) -> Iterator[list[Location]]:
    """Those nearest to the top first, since others may be annotations of single images."""
    found = [
        own
        for own in files
        if own.name.lower().endswith(suffixes) and not own.name.lower().startswith(NOT_LISTS)
    ]
    for depth in sorted({str(file).count("/") for file in found}):
        yield [file for file in found if str(file).count("/") == depth]


def _read_other_files(others: list[Location], config: DatasetConfig) -> Manifest | None:
    if files := [file for own in _by_depth(others, PARQUET) for file in own]:
        return _read_files(files, config)
    for files in islice(_by_depth(others, LISTS), 2):
        with suppress(NoListError):
            # DomainNet's splits/ has splits_mini/ beside it, with a part of the same images.
            return read_lists(
                [file for file in files if file.parent.name == "splits"] or files, config.image_root
            )
    if len(files := next(_by_depth(others, TABLES), [])) > 1:
        raise InputError(
            f"{files[0].parent} holds {some(file.name for file in files)}. Name the one to read."
        )
    return _read_files(files, config) if files else None
