"""Where a benchmark's copy is, and how to get one."""

import os
from pathlib import Path

from rich.filesize import decimal

from orchestrator.console import say
from orchestrator.data import generated
from orchestrator.data.known import MNIST, Benchmark, benchmark_named
from orchestrator.data.names import name_key
from orchestrator.data.unpacked import made_once
from orchestrator.progress import Report, progress
from orchestrator.storage import Location, children, node_cache
from ssel.errors import InputError

MIRROR_VARIABLE = "SSEL_DOWNLOAD_MIRROR"
TIMEOUT_S = 30


def find_copy(benchmark: Benchmark, data_root: Location) -> Location | None:
    """What to read. Benchmarks that are not published as image files are written out first."""
    for root in (data_root, _spare_root()):
        entries = children(root)
        # A folder before an archive, which may be what the folder came from.
        named = sorted(
            (name for name in entries if benchmark_named(name) is benchmark),
            key=lambda n: (not entries[n], n),
        )
        copies = [root / name for name in named if not entries[name] or children(root / name)]
        if benchmark.name == "cifar10" and (folder := generated.cifar10([root, *copies])):
            return folder
        if copies:
            return copies[0]
        if benchmark.download is MNIST:
            homes = [root / name for name in entries if name_key(name) == "mnist"]
            folders = [own for home in homes for own in (home / "raw", home / "MNIST" / "raw", home)]
            if folder := generated.mnist_variant(benchmark.name, folders):
                return folder
    return None


def how_to_get(benchmark: Benchmark, data_root: Location) -> str:
    domains = ", ".join(benchmark.counts)
    layout = f"{data_root / benchmark.name}/<domain>/<class>/<image>, with the domains {domains}"
    if benchmark.download and (benchmark.download is MNIST or benchmark.targets):
        layout = str(data_root / benchmark.download.into)
    return f"Set data_root, or put a copy at {layout}. Source: {benchmark.source}."


def download(benchmark: Benchmark, data_root: Location) -> None:
    import pooch

    wanted = benchmark.download
    assert wanted
    folder = (data_root if _is_writable(data_root) else _spare_root()) / wanted.into
    assert isinstance(folder, Path)
    say(f"Downloading {benchmark.name} ({wanted.size}) to {folder}. Terms: {wanted.terms}")
    pooch.get_logger().disabled = True

    def fetch_all(scratch: Path) -> None:
        for url, checksum in wanted.urls.items():
            name = url.rpartition("/")[2]
            if mirror := os.environ.get(MIRROR_VARIABLE):
                url = f"{mirror.rstrip('/')}/{name}"
            try:
                with progress(f"Downloading {name}") as report:
                    fetch = pooch.HTTPDownloader(
                        progressbar=_Bar(report), timeout=TIMEOUT_S, chunk_size=2**18
                    )
                    pooch.retrieve(url, checksum, name, scratch, downloader=fetch)
                if not checksum:
                    import pyarrow.parquet

                    pyarrow.parquet.read_metadata(scratch / name)
            except (OSError, ValueError) as error:
                cause = "what came is not the expected file" if isinstance(error, ValueError) else error
                raise InputError(
                    f"Cannot download {url}: {cause}. {how_to_get(benchmark, data_root)}"
                ) from error

    if folder.is_dir() and not children(folder):
        folder.rmdir()
    if folder.exists():
        raise InputError(f"{folder} does not hold all of {benchmark.name}. Complete it, or move it away.")
    made_once(folder, fetch_all)


class _Bar:
    """What pooch expects of a progress bar."""

    def __init__(self, report: Report) -> None:
        self.report, self.total, self.done = report, 0, 0

    def update(self, count: int) -> None:
        self.done += count
        self.report(min(self.done / self.total, 1) if self.total else None, decimal(self.done))

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def _is_writable(folder: Location) -> bool:
    return isinstance(folder, Path) and os.access(
        next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK
    )


def _spare_root() -> Path:
    """Takes downloads when data_root is read-only or a bucket."""
    return node_cache() / "downloads"
