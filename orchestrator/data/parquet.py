"""Parquet files of images, as Hugging Face publishes them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.data.columns import check_entries, read_row, require_columns, unread_columns
from orchestrator.data.entries import Entry, find_files, gather
from orchestrator.data.finder import Finder
from orchestrator.data.manifest import Manifest
from orchestrator.data.names import SPLITS, domains_and_splits, name_key
from orchestrator.data.unpacked import unpacked, version_of
from orchestrator.progress import progress
from orchestrator.storage import Location
from ssel.errors import InputError

ROWS_AT_ONCE = 64
FILES_PER_FOLDER = 1000


def read_parquet(
    files: list[Location], image_root: Location | None, chosen: Mapping[str, str], follow_split: bool
) -> Manifest:
    entries: list[Entry] = []
    notes: dict[str, None] = {}
    has_split_column = False
    for file, implied in zip(files, _implied_by_names(files), strict=True):
        try:
            with file.open("rb") as opened:
                # Without these settings a whole row group is read at once, and one may be the whole file.
                table = pq.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
                header = table.schema_arrow.names
                # Images that the file holds go before a column of their names.
                held = [own.name for own in table.schema_arrow if "binary" in str(own.type)]
                chosen = ({"path": held[0]} if len(held) == 1 else {}) | dict(chosen)
                needed = ["path", "label", *["domain"] * ("domain" not in implied)]
                columns = require_columns(file, header, chosen, needed)
                notes |= dict.fromkeys(unread_columns(header, columns))
                if not follow_split:
                    columns.pop("split", None)
                has_split_column |= "split" in columns
                names = {role: header[at] for role, at in columns.items()}
                entries += _entries(file, table, names, implied, Finder(file.parent, image_root))
        except pa.ArrowException as error:
            raise InputError(f"Cannot read {file} as Parquet: {error}") from error
    if not entries:
        raise InputError(f"{files[0]} has no rows.")
    check_entries(entries)
    return gather(entries, notes, has_split_column=has_split_column)


def _implied_by_names(files: list[Location]) -> list[dict[str, str]]:
    """Hugging Face writes <configuration>/<split>-00000-of-00003 and <configuration>/<split>/0000."""
    stems = [re.sub(r"(?i)((^|-)\d{4,}(-of-\d+.*)?)?\.parquet$", "", file.name) for file in files]
    found = []
    for file, (stem, split) in zip(files, domains_and_splits(stems), strict=True):
        in_split = name_key(file.parent.name) in SPLITS
        folder = file.parent.parent if in_split else file.parent
        found.append((folder.name, stem, split or file.parent.name * in_split))
    by_folder, by_stem = (len({own[part] for own in found}) > 1 for part in (0, 1))
    implied = [
        {"domain": folder * by_folder or stem * by_stem, "split": split} for folder, stem, split in found
    ]
    return [{role: value for role, value in own.items() if value} for own in implied]


def _entries(
    file: Location, table: Any, names: dict[str, str], implied: dict[str, str], finder: Finder
) -> list[Entry]:
    kind = table.schema_arrow.field(names["path"]).type
    holds_paths = "string" in str(kind) and not pa.types.is_struct(kind)
    cells = {role: _texts(table, name) for role, name in names.items() if role != "path" or holds_paths}
    if not holds_paths:
        if "binary" not in str(kind):
            raise InputError(f"{file}: column {names['path']} must hold image files or paths, not {kind}.")
        folder = unpacked(
            file.name, [version_of(file), names["path"]], lambda to: _write_images(table, names["path"], to)
        )
        rows = json.loads((folder / "rows.json").read_bytes())
        cells["path"] = [(linked and finder.find(linked)) or f"{folder}/{name}" for name, linked in rows]
    entries = [
        read_row(str(file), number, implied | dict(zip(cells, row, strict=True)))
        for number, row in enumerate(zip(*cells.values(), strict=True), 1)
    ]
    return find_files(entries, finder) if holds_paths else entries


def _texts(table: Any, column: str) -> list[str]:
    """Hugging Face stores a class as a number, and the names in the file's metadata."""
    metadata = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = dict(enumerate(metadata.get("info", {}).get("features", {}).get(column, {}).get("names") or []))
    values = table.read([column])[column].to_pylist()
    return ["" if value is None else str(names.get(value, value)) for value in map(_plain, values)]


def _plain(value: Any) -> Any:
    if isinstance(value, list | dict):
        raise InputError(f"A label, domain, split or group must be one name or number, but is {value!r:.80}.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _write_images(table: Any, column: str, folder: Path) -> None:
    names = []
    with progress("Unpacking") as report:
        for number, (name, data) in enumerate(_images(table, column), 1):
            safe = re.sub(r"[^\w.-]", "_", PurePosixPath(name).name, flags=re.ASCII)[-80:]
            target = Path(str(number // FILES_PER_FOLDER), f"row-{number}{'-' * bool(safe)}{safe}")
            (folder / target).parent.mkdir(exist_ok=True)
            (folder / target).write_bytes(data)
            names.append((str(target), "" if data else name))  # a row without bytes points to a file
            report(number / table.metadata.num_rows, f"{number:,} images")
    (folder / "rows.json").write_text(json.dumps(names))


def _images(table: Any, column: str) -> Iterator[tuple[str, bytes]]:
    for batch in table.iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False):
        for cell in batch[column].to_pylist():
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            yield image.get("path") or "", image.get("bytes") or b""
