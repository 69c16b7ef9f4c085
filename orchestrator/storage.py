"""Files on this machine, on S3 or on Google Cloud Storage, behind the part of `Path` that we use."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal, TypeVar

from platformdirs import user_cache_path

from ssel.errors import InputError
from ssel.files import write_whole

Item = TypeVar("Item")
Result = TypeVar("Result")

SCHEMES = ("s3", "gs")
PATIENT_ATTEMPTS = 10  # with the client's back-off, these outlast an outage of about a minute
REQUESTS_AT_ONCE = 16
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE, errno.EROFS)


class StorageError(OSError):
    """An object store did not do what was asked."""


@dataclass(frozen=True, order=True)
class Remote:
    scheme: str
    key: PurePosixPath  # starts with the bucket
    attempts: int = field(default=PATIENT_ATTEMPTS, compare=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "Remote":
        return Remote(self.scheme, self.key / name)

    @property
    def parent(self) -> "Remote":
        return Remote(self.scheme, self.key.parent) if len(self.key.parts) > 1 else self

    @property
    def name(self) -> str:
        return self.key.name

    def impatient(self) -> "Remote":
        return replace(self, attempts=1)

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def is_dir(self) -> bool:
        return self.info().type.name == "Directory"

    def is_file(self) -> bool:
        return self.info().is_file

    def info(self) -> Any:
        with self._client() as client:
            return client.get_file_info(str(self.key))

    def listing(self, *, recursive: bool) -> list[Any]:
        from pyarrow.fs import FileSelector

        with self._client() as client:
            return client.get_file_info(FileSelector(str(self.key), True, recursive))

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[BinaryIO]:
        with self._client() as client, client.open_input_file(str(self.key)) as file:
            yield file

    def read_bytes(self) -> bytes:
        """The client asks for the size first, and so cuts short an object that is replaced just then."""
        while True:
            with suppress(FileNotFoundError):
                data = read_unchanging(self)
                if len(data) == self.info().size:
                    return data
                continue
            if not self.is_file():
                raise FileNotFoundError(errno.ENOENT, "No such file", str(self))

    def write_bytes(self, data: Any) -> None:
        """The object appears whole or not at all."""

        def upload() -> None:
            with self._client() as client, client.open_output_stream(str(self.key), None) as stream:
                stream.write(data)

        # Closing commits whatever was written, so no Ctrl-C may come in between; threads get none.
        writer = ThreadPoolExecutor(1)
        try:
            writer.submit(upload).result()
        finally:
            writer.shutdown(wait=False)

    def unlink(self, missing_ok: Literal[True]) -> None:
        with suppress(FileNotFoundError), self._client() as client:
            client.delete_file(str(self.key))

    def check_bucket(self) -> None:
        """Without the patience of later requests, so that a wrong address or key shows at once."""
        from pyarrow.fs import FileSelector

        try:
            client = _filesystem(self.scheme, self.key.parts[0], attempts=1)
            if client.get_file_info(str(self.key)).type.name == "NotFound":
                client.get_file_info(FileSelector(self.key.parts[0]))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach {self}: {error}") from error

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            yield _filesystem(self.scheme, self.key.parts[0], self.attempts)
        except FileNotFoundError as error:
            raise FileNotFoundError(error.errno, "No such file", str(self)) from error
        except OSError as error:
            if error.errno:  # from a local disk, in the caller's block
                raise
            raise StorageError(f"The storage failed at {self}: {error}") from error


Location = Path | Remote


@dataclass(frozen=True)
class NodeCopy:
    """A file in a bucket, for code that needs a path. Each node fetches it once."""

    source: Remote
    version: tuple[int, int]  # size and time

    def __str__(self) -> str:
        return str(self.source)

    def __fspath__(self) -> str:
        name = hashlib.sha256(f"{self.source}{self.version}".encode()).hexdigest()[:16]
        if not (path := node_cache() / "copies" / name / self.source.name).exists():
            write_whole(path, self.source.read_bytes())
        return str(path)


def as_file(key: str, path: Location) -> Path | NodeCopy:
    if isinstance(path, Remote):
        path.check_bucket()
    if not path.is_file():
        raise InputError(f"{key} must be a file, but there is no file {path}.")
    return NodeCopy(path, ((info := path.info()).size, info.mtime_ns)) if isinstance(path, Remote) else path


@cache
def _filesystem(scheme: str, bucket: str, attempts: int) -> Any:
    from datetime import timedelta

    from pyarrow import fs

    if scheme == "gs":
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=6 * attempts))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region if endpoint else fs.resolve_s3_region(bucket),
        retry_strategy=fs.AwsStandardS3RetryStrategy(attempts),
        connect_timeout=5,
        request_timeout=30,
    )


def location(text: str) -> Location:
    """The inverse of `str`."""
    scheme, _, key = text.partition("://")
    return Remote(scheme, PurePosixPath(key)) if scheme in SCHEMES and key else Path(text)


def user_path(text: str | Path) -> Path:
    """As a shell reads it: `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def user_location(key: str, text: str | Path, start: Path = Path()) -> Location:
    """Where `text`, the user's value for `key`, points. A relative path begins at `start`."""
    scheme, is_uri, rest = str(text).partition("://")
    if not is_uri:
        return (start / user_path(text)).resolve()
    if "@" in rest.partition("/")[0] or "?" in rest:
        # The value is not repeated, since it would be logged.
        raise InputError(f"{key} must hold no key and no options. Set those in the environment.")
    if scheme.lower() not in SCHEMES or not rest.strip("/"):
        raise InputError(f"{key} must be a path, s3://bucket/... or gs://bucket/..., but is {text}.")
    return Remote(scheme.lower(), PurePosixPath(rest.strip("/")))


def require_folder(key: str, folder: Location) -> None:
    """It need not exist yet."""
    if isinstance(folder, Remote):
        folder.check_bucket()
    existing = folder
    while not existing.exists() and existing != existing.parent:
        existing = existing.parent
    if existing.is_file() or (isinstance(existing, Path) and not existing.is_dir()):
        raise InputError(f"{key} must be a folder, but {existing} is a file.")


def children(folder: Location) -> dict[str, bool]:
    """Each name in the folder, and whether it is a folder too. Empty if there is no such folder."""
    if isinstance(folder, Remote):
        return {info.base_name: not info.is_file for info in folder.listing(recursive=False)}
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def read_unchanging(file: Location) -> bytes:
    """One request fewer than `read_bytes`, for images."""
    with file.open("rb") as opened:
        return opened.read()


def each(work: Callable[[Item], Result], items: Iterable[Item], where: Location) -> list[Result]:
    """A plain loop on a disk. An object store answers slowly, but many requests at once."""
    if isinstance(where, Path):
        return list(map(work, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


def is_storage_fault(error: BaseException) -> bool:
    return isinstance(error, StorageError) or (isinstance(error, OSError) and error.errno in DISK_FAULTS)


def node_cache() -> Path:
    return user_cache_path("ssel")
