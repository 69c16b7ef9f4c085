"""Tells what kind of source a path is, and reads it."""

import errno
from contextlib import suppress
from fnmatch import fnmatchcase

from orchestrator.data import archives
from orchestrator.data.config import DatasetConfig
from orchestrator.data.csv_manifest import read_csv
from orchestrator.data.folders import LayoutError, read_folders
from orchestrator.data.listing import Tree, files_of, read_tree
from orchestrator.data.lists import NoListError, read_lists
from orchestrator.data.manifest import Manifest
from orchestrator.data.names import some
from orchestrator.data.unpacked import unpacked_root
from orchestrator.storage import Location, Remote, StorageError, children
from orchestrator.text import read_text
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
            return _read_folder(folder, config)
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
    lines = read_text(file).casefold().splitlines()[:50] if file.name.lower().endswith(LISTS) else []
    return any(
        domain in (cell.strip(' "') for cell in line.replace(",", "\t").replace(";", "\t").split("\t"))
        for line in lines
    )


def _read_folder(root: Location, config: DatasetConfig) -> Manifest:
    """Class folders come first. Lists, tables and archives are read if asked for, or if there are none."""
    tree = read_tree(root)
    try:
        manifest = read_folders(root, tree)
    except LayoutError as error:
        if other := _read_other_files(root, tree, config):
            return other
        raise error
    has_splits = any(image.splits for images in manifest.domains.values() for image in images)
    if config.image_root or config.columns or (config.splits == "official" and not has_splits):
        return _read_other_files(root, tree, config) or manifest
    tables = [name for name in tree if name.lower().endswith(TABLES)]
    manifest.notes.extend(f"The folders are read, not {name}. Name that file to read it." for name in tables)
    return manifest


def _read_other_files(root: Location, tree: Tree, config: DatasetConfig) -> Manifest | None:
    names = list(files_of(tree))

    def ending_in(suffixes: tuple[str, ...]) -> list[Location]:
        """Those nearest to the top, since others may be annotations of single images."""
        found = [name for name in names if name.lower().endswith(suffixes)]
        found = [name for name in found if not name.rpartition("/")[2].lower().startswith(NOT_LISTS)]
        depth = min((name.count("/") for name in found), default=0)
        return [root / name for name in found if name.count("/") == depth]

    if files := ending_in(PARQUET):
        return _read_files(files, config)
    if files := ending_in(LISTS):
        # DomainNet's splits/ has splits_mini/ beside it, with a part of the same images.
        files = [file for file in files if file.parent.name == "splits"] or files
        with suppress(NoListError):
            return read_lists(files, config.image_root)
    if len(files := ending_in(TABLES)) > 1:
        raise InputError(f"{root} holds {some(file.name for file in files)}. Name the one to read.")
    files = files or [root / name for name in tree if archives.SUFFIX.search(name)]
    # An archive inside an archive would escape the limit on unpacked bytes.
    is_nested = files and archives.SUFFIX.search(files[0].name) and str(root).startswith(str(unpacked_root()))
    return _read_files(files, config) if files and not is_nested else None
