"""Zip and tar archives, unpacked into the cache within limits."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from rich.filesize import decimal

from orchestrator.data.listing import HIDDEN
from orchestrator.data.names import name_key
from orchestrator.data.unpacked import unpacked, version_of
from orchestrator.progress import progress
from orchestrator.storage import Location, StorageError
from ssel.errors import InputError

SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

# Photographs hardly shrink, and bitmaps seldom more than tenfold.
MOST_BYTES, MOST_GROWTH, ALWAYS_ALLOWED_BYTES = 2 * 10**12, 100, 2 * 10**9
MOST_FILES = 20_000_000
UTF8_FLAG = 0x800
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)

Admit = Callable[[str, int], None]  # a member's name and size


def unpack(archives: list[Location]) -> Path:
    """Several archives get a folder each, unless they bring their own, as data-001.zip brings data/."""

    def write(folder: Path) -> None:
        if len(archives) == 1:
            return _unpack(archives[0], folder)
        for archive in archives:
            _unpack(archive, part := folder / ".part")
            stem = SUFFIX.sub("", archive.name)
            own, *others = [path for path in part.iterdir() if not path.name.startswith(HIDDEN)] or [part]
            is_its_own = own.is_dir() and not others and name_key(stem).startswith(name_key(own.name))
            _merge(own if is_its_own else part, folder / (own.name if is_its_own else stem), archive)
            shutil.rmtree(part, ignore_errors=True)
        return None

    return unpacked(archives[0].name, [version_of(archive) for archive in archives], write)


def _merge(source: Path, target: Path, archive: Location) -> None:
    if not target.exists():
        source.rename(target)
    elif source.is_dir() and target.is_dir() and not (source.is_symlink() or target.is_symlink()):
        for path in list(source.iterdir()):
            _merge(path, target / path.name, archive)
    elif not source.name.startswith(HIDDEN):
        raise InputError(
            f"{archive} and another archive beside it both hold {source.name}. Name the one to read."
        )


def _unpack(archive: Location, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    try:
        with archive.open("rb") as file, progress(f"Unpacking {archive.name}") as report:
            size = file.seek(0, 2)
            file.seek(0)
            extract = _extract_zip if archive.name.lower().endswith(".zip") else _extract_tar
            for count, _ in enumerate(extract(file, folder, _limits(archive, size, folder)), 1):
                report(file.tell() / size, f"{count:,} files")
    except tarfile.FilterError as error:
        raise InputError(f"{archive} is refused: {error}.") from error
    except (*DAMAGE, OSError) as error:
        if isinstance(error, StorageError) or getattr(error, "errno", None):
            raise
        raise InputError(f"Cannot unpack {archive}: {error}. It may be cut short or encrypted.") from error


def _limits(archive: Location, archive_bytes: int, folder: Path) -> Admit:
    limit = min(max(MOST_GROWTH * archive_bytes, ALWAYS_ALLOWED_BYTES), MOST_BYTES)
    free, total, count = shutil.disk_usage(folder).free, 0, 0

    def admit(name: str, size: int) -> None:
        nonlocal total, count
        total, count = total + size, count + 1
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise InputError(f"{archive} is refused: {name} would be written outside its folder.")
        if total > limit or count > MOST_FILES:
            excess = decimal(limit) if total > limit else f"{MOST_FILES:,} files"
            raise InputError(
                f"{archive} unpacks to more than {excess}. If that is right, unpack it yourself."
            )
        if total > free:
            raise InputError(f"{archive} needs more than the {decimal(free)} free in {folder.parent}.")

    return admit


def _extract_zip(file: BinaryIO, folder: Path, admit: Admit) -> Iterator[object]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.flag_bits & UTF8_FLAG:
                with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                    member.filename = member.filename.encode("cp437").decode()
            member.filename = member.filename.replace("\\", "/")  # from Windows PowerShell
            admit(member.filename, member.file_size)
        for member in archive.infolist():
            yield archive.extract(member, folder)


def _extract_tar(file: BinaryIO, folder: Path, admit: Admit) -> Iterator[object]:
    with tarfile.open(fileobj=file) as archive:
        for member in archive:
            # An absolute name loses its slash, as in tar itself.
            admit(member.name.lstrip("/"), member.size)
            archive.extract(member, folder, set_attrs=False, filter="data")
            yield member
        # Python takes a plain tar that ends between two members for a whole one.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end is missing")
