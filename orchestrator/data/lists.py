"""Text files of `path label` lines, one or several for each domain."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from orchestrator.data.entries import Entry, find_files, gather, require_same
from orchestrator.data.finder import Finder
from orchestrator.data.manifest import ImageFile, Manifest
from orchestrator.data.names import IMAGE_SUFFIX, SPLITS, domains_and_splits, name_key
from orchestrator.storage import Location
from orchestrator.text import read_text
from ssel.errors import InputError

LINE = re.compile(rf"""["']?(.+{IMAGE_SUFFIX})["']?(?:[\s,;|]+["']?(.*?)["']?)?[\s,;|]*""", re.IGNORECASE)
NOT_A_TITLE = re.compile(r"[^\s]*[/\\].*[\s,;|]\d+|\S+\.\w+[\s,;|]+\d+")
NUMBER = re.compile(r"-?\d+(\.0*)?")
ODD_LINES = 2  # of one list that may be overruled
ODD_SHARE = 0.25  # with more odd lines than this, the folders of a list are not its classes


class NoListError(InputError):
    """None of the text files names an image."""


def read_lists(files: list[Location], image_root: Location | None) -> Manifest:
    finder = cache(lambda folder: Finder(folder, image_root))
    lists = {file: entries for file in files if (entries := list(_read_list(file)))}
    if not lists:
        raise NoListError(f"{files[0]} names no image. Expected lines such as `photo/dog/1.jpg 0`.")
    found = []
    for file, (domain, split) in zip(
        lists, domains_and_splits([own.name.rpartition(".")[0] for own in lists]), strict=True
    ):
        flags = int(SPLITS.get(split, 0))
        entries = [
            own._replace(domain=domain.strip() or file.parent.name, image=own.image._replace(splits=flags))
            for own in lists[file]
        ]
        found.append(find_files(entries, finder(file.parent)))
    for entries in found:
        first: dict[str, Entry] = {}
        for entry in entries:
            require_same(first.setdefault(entry.image.path, entry), entry)
    named, notes = _name_classes(found)
    return gather(
        named, [*(f"{file} names no image and is not read." for file in files if file not in lists), *notes]
    )


def _read_list(file: Location) -> Iterator[Entry]:
    has_begun, odd = False, None
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(file)), 1):
        if not line.strip(" \t\xa0,;|\x1a") or (line := line.strip()).startswith(("# ", "##")):
            continue
        if match := LINE.fullmatch(line):
            path, label = match[1].strip(), match[2] or ""
            label = str(int(float(label))) if NUMBER.fullmatch(label) else label
            has_begun = True
            if re.search(r"[,;|\t]|^-?[\d.]+\s|\s-?\d+$", label):
                odd = odd or (number, line)
            yield Entry(str(file), number, "", ImageFile(path, label))
        elif not line.startswith("#") and (has_begun or NOT_A_TITLE.fullmatch(line)):
            odd = odd or (number, line)
    if has_begun and odd:
        raise InputError(
            f"{file}, line {odd[0]}: expected an image's path and one label, but got {odd[1]!r}."
        )


def _name_classes(lists: list[list[Entry]]) -> tuple[list[Entry], list[str]]:
    """A list's numbers follow no common order, so the class folders in its paths name them if they can."""
    entries = [entry for own in lists for entry in own]
    if not any(entry.image.label for entry in entries):
        return [_labelled(entry, _folder(entry)) for entry in entries], []
    if bare := next((entry for entry in entries if not entry.image.label), None):
        raise InputError(f"{bare.where} has no label, and other lines have.")
    if not all(NUMBER.fullmatch(entry.image.label) for entry in entries):
        return entries, []
    numberings = [_usual_numbers(own) for own in lists]
    odd = [
        [entry for entry in own if entry.image.label != numbers[_folder(entry)]]
        for own, numbers in zip(lists, numberings, strict=True)
    ]
    if max(map(len, numberings)) < 2 or any(
        len(set(numbers.values())) < len(numbers) or len(own_odd) > max(ODD_LINES, ODD_SHARE * len(own))
        for own, numbers, own_odd in zip(lists, numberings, odd, strict=True)
    ):
        return entries, ["The lists' numbers do not follow the images' folders, so they are the classes."]
    notes = []
    if len({pair for numbers in numberings for pair in numbers.items()}) > len(set().union(*numberings)):
        notes.append("The lists number the same folders differently. The folders' names are the classes.")
    for numbers, own_odd in zip(numberings, odd, strict=True):
        for entry in own_odd:
            label, folder = entry.image.label, _folder(entry)
            found = (
                f"{entry.where} has label {label}, but its folder {folder} is otherwise {numbers[folder]}."
            )
            if label in numbers.values() or len(own_odd) > ODD_LINES:
                raise InputError(
                    f"{found} Odd lines: {len(own_odd):,}. Correct them, or give the labels as names."
                )
            notes.append(f"{found} It counts as {folder}.")
    return [_labelled(entry, _folder(entry)) for entry in entries], notes


def _usual_numbers(entries: list[Entry]) -> dict[str, str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        counts[_folder(entry)][entry.image.label] += 1
    numbers = {folder: own.most_common(1)[0][0] for folder, own in counts.items()}
    spellings: dict[str, str] = {}
    return {folder: spellings.setdefault(name_key(folder), number) for folder, number in numbers.items()}


def _folder(entry: Entry) -> str:
    return entry.image.path.rsplit("/", 2)[-2]


def _labelled(entry: Entry, label: str) -> Entry:
    return entry._replace(image=entry.image._replace(label=label))
