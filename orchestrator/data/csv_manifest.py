"""A CSV file with the columns path, label and domain, and perhaps split and group."""

import csv
import io
from collections.abc import Iterator, Mapping
from itertools import islice

from orchestrator.data.columns import (
    check_entries,
    match_columns,
    read_row,
    require_columns,
    unread_columns,
)
from orchestrator.data.entries import find_files, gather
from orchestrator.data.finder import Finder
from orchestrator.data.manifest import Manifest
from orchestrator.storage import Location
from orchestrator.text import read_text
from ssel.errors import InputError

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50


def read_csv(
    file: Location, image_root: Location | None, chosen: Mapping[str, str], follow_split: bool
) -> Manifest:
    text = read_text(file)
    # The header is the row that names the most of our columns, and it shows the separator.
    headers = [
        (separator, line, cells)
        for separator in SEPARATORS
        for line, cells in islice(_rows(file, text, separator), ROWS_ABOVE_HEADER)
    ]
    if not headers:
        raise InputError(f"{file} is empty.")
    separator, header_line, header = max(
        headers, key=lambda own: (len(match_columns(own[2], chosen)), -own[1], len(own[2]))
    )
    columns = require_columns(file, header, chosen, ("path", "label", "domain"))
    notes = unread_columns(header, columns)
    if not follow_split:
        columns.pop("split", None)

    entries = []
    for line, cells in _rows(file, text, separator):
        if line <= header_line or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{file}, line {line} has more cells than the header. Quote a value that holds {separator!r}."
            )
        cells += [""] * len(header)
        entries.append(read_row(str(file), line, {role: cells[at] for role, at in columns.items()}))
    if not entries:
        raise InputError(f"{file} has no row below its header.")
    check_entries(entries)
    found = find_files(entries, Finder(file.parent, image_root))
    return gather(found, notes, has_split_column="split" in columns)


def _rows(file: Location, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with its first line."""
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := [cell.strip().strip("\ufeff\u200b\x1a") for cell in row]):
                if any("\n" in cell and separator in cell and cell.count("/") > 1 for cell in cells):
                    raise csv.Error("a quotation mark is not closed")
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read {file}, line {line}: {error}.") from error
