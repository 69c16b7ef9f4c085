"""What the columns and cells of a CSV or Parquet table mean."""

import re
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.data.entries import Entry
from orchestrator.data.manifest import ImageFile
from orchestrator.data.names import SPLITS, name_key
from orchestrator.wording import some
from ssel.errors import InputError

HEADERS = {
    "path": ("path", "image", "imagepath", "filepath", "file", "filename", "img"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain",),
    "split": ("split",),
    "group": ("group",),
}
NO_VALUE = {"n/a", "#n/a", "nan", "null", "na", "?", "-", "#ref!", "#value!"}


def match_columns(header: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the columns that may have it: those of its own name, or else those of another."""
    keys = [name_key(cell) for cell in header]
    taken = {name_key(name) for name in chosen.values()}
    matches = {}
    for role, names in HEADERS.items():
        free = [name for name in names if name not in taken]
        wanted = [name_key(chosen[role])] if role in chosen else [role] if role in {*keys} - taken else free
        if numbers := [number for number, key in enumerate(keys) if key in wanted]:
            matches[role] = numbers
    return matches


def require_columns(
    file: object, header: Sequence[str], chosen: Mapping[str, str], needed: Iterable[str]
) -> dict[str, int]:
    matches = match_columns(header, chosen)
    for role in (*needed, *chosen):
        if role not in matches:
            raise InputError(
                f"{file} has no column {chosen.get(role, role)}, only {some(filter(None, header))}. "
                f"Rename one, or set `columns: {{{role}: its name}}`."
            )
    for role, numbers in matches.items():
        if len(numbers) > 1:
            raise InputError(
                f"{file} has the columns {some(header[number] for number in numbers)}. "
                f"Keep one, or choose with `columns: {{{role}: its name}}`."
            )
    return {role: numbers[0] for role, numbers in matches.items()}


def unread_columns(header: Sequence[str], columns: Mapping[str, int]) -> list[str]:
    """Worth a note, since one of them may be the patient."""
    others = [name for number, name in enumerate(header) if name and number not in columns.values()]
    return [f"Columns that are not read: {some(others)}."] if others else []


def read_row(file: str, line: int, cells: Mapping[str, str]) -> Entry:
    """`cells` is by role."""
    values = {role: " ".join(cell.split()) for role, cell in cells.items()}
    # Spreadsheets turn 007 into 7 and 7.0, and that must not part a group.
    group = re.sub(r"^0*(\d+)(\.0*)?$", r"\1", name_key(values.get("group", "")))
    group = "" if group in NO_VALUE else group
    split = SPLITS.get(name_key(values.get("split", "")), 0)
    entry = Entry(
        file, line, values["domain"], ImageFile(cells["path"].strip(), values["label"], int(split), group)
    )
    for role, value in values.items():
        if role != "group" and (not value or (role == "label" and value.casefold() in NO_VALUE)):
            raise InputError(f"{entry.where} has no {role}{f' ({value})' if value else ''}.")
    if "split" in values and not split:
        raise InputError(f"{entry.where}: split must be train, val or test, but is {values['split']!r}.")
    return entry


def check_entries(entries: Sequence[Entry]) -> None:
    _require_one_spelling(entries)
    labels = {entry.image.label for entry in entries}
    grouped = {name_key(entry.domain) for entry in entries if entry.image.group}
    for entry in entries:
        if entry.image.label == "-1" and not labels <= {"-1", "1", "+1"}:
            raise InputError(f"{entry.where} has no label (-1).")
        # Merged cells are exported so, and their images would leave their group.
        if grouped and not entry.image.group and name_key(entry.domain) in grouped:
            raise InputError(
                f"{entry.where} has no group, and other rows have. An image on its own needs one too."
            )


def _require_one_spelling(entries: Sequence[Entry]) -> None:
    """1, 01 and 1.0 in one column are more likely one class than three."""
    for role, names in (
        ("label", (own.image.label for own in entries)),
        ("domain", (own.domain for own in entries)),
    ):
        first: dict[float, tuple[str, Entry]] = {}
        for name, entry in dict(zip(names, entries, strict=True)).items():
            if re.fullmatch(r"\d+([.,]0*)?", name):
                other, where = first.setdefault(float(name.replace(",", ".")), (name, entry))
                if other != name:
                    raise InputError(
                        f"{where.where} has the {role} {other}, and {entry.where} has {name}. "
                        "Spell them alike."
                    )
