"""The rows of lists and tables, gathered into a manifest in which each file stands once."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.data.finder import Finder
from orchestrator.data.manifest import ImageFile, Manifest, is_too_many, manifest_of
from orchestrator.data.names import name_key
from ssel.errors import InputError

MOST_NOTES = 20


class Entry(NamedTuple):
    file: str
    line: int
    domain: str
    image: ImageFile

    @property
    def where(self) -> str:
        return f"{self.file}, {'row' if self.file.endswith('.parquet') else 'line'} {self.line}"


def find_files(entries: list[Entry], finder: Finder) -> list[Entry]:
    """Of one list or table. A few missing files pass, and are then named among the unreadable ones."""
    paths = [finder.find(entry.image.path) for entry in entries]
    missing = [entry for entry, path in zip(entries, paths, strict=True) if path is None]
    sizes = Counter(name_key(entry.domain) for entry in entries)
    for domain, count in Counter(name_key(entry.domain) for entry in missing).items():
        if is_too_many(count, sizes[domain]):
            first = next(entry for entry in missing if name_key(entry.domain) == domain)
            advice = "Set image_root to the folder that holds the images."
            raise InputError(
                f"{first.where}: there is no file {first.image.path}"
                + (f" in {finder.image_root}" if finder.image_root else "")
                + f". Missing: {len(missing):,} of {len(entries):,}. {advice}"
            )
    return [
        entry._replace(image=entry.image._replace(path=path or finder.expected(entry.image.path)))
        for entry, path in zip(entries, paths, strict=True)
    ]


def require_same(first: Entry, second: Entry) -> None:
    """Both name one file."""
    pairs = {
        "labels": (first.image.label, second.image.label),
        "domains": (first.domain, second.domain),
        "groups": (first.image.group, second.image.group),
    }
    for kind, (one, other) in pairs.items():
        if name_key(one) != name_key(other):
            raise InputError(
                f"{first.image.path} is listed with two {kind}: "
                f"{one} in {first.where}, and {other} in {second.where}."
            )


def gather(
    entries: Iterable[Entry], notes: Iterable[str] = (), *, has_split_column: bool = False
) -> Manifest:
    notes = list(notes)
    by_path: dict[str, Entry] = {}
    for entry in entries:
        if (first := by_path.setdefault(entry.image.path, entry)) is entry:
            continue
        require_same(first, entry)
        if first.file == entry.file and first.image.splits == entry.image.splits:
            notes.append(f"{first.where} and line {entry.line} name the same file. It counts once.")
        splits = first.image.splits | entry.image.splits
        by_path[entry.image.path] = first._replace(image=first.image._replace(splits=splits))
    domains = defaultdict(list)
    for entry in by_path.values():
        domains[entry.domain].append(entry.image)
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"There are {len(notes) - MOST_NOTES:,} more such lines."]
    return manifest_of(domains, notes, has_split_column=has_split_column)
