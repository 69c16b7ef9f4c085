"""What every kind of source is read into, so that nothing later knows the difference."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import NamedTuple

from orchestrator.data.names import Split, in_order, name_key
from orchestrator.grouping import grouped
from ssel.errors import InputError

# A domain is refused if it has more unreadable files than both of these.
TOLERATED_FILES, TOLERATED_SHARE = 5, 0.01


class ImageFile(NamedTuple):
    path: str  # or URI
    label: str  # the class's name
    splits: int = 0  # `Split` flags; 0 if the data names no split
    group: str = ""


@dataclass(frozen=True)
class Manifest:
    domains: dict[str, list[ImageFile]]  # in the order of their names
    notes: list[str] = field(default_factory=list)  # oddities that the user should hear of
    has_split_column: bool = False

    @property
    def paths(self) -> list[str]:
        return [image.path for images in self.domains.values() for image in images]

    def classes(self, domain: str) -> set[str]:
        return {image.label for image in self.domains[domain]}

    def renamed(self, names: Mapping[tuple[str, str], str]) -> "Manifest":
        """`names` gives a new class name for a domain and a class. Each class ends with one spelling."""
        spellings: dict[str, str] = {}
        domains = {}
        for domain, images in self.domains.items():
            wanted = {label: names.get((domain, label), label) for label in in_order(self.classes(domain))}
            labels = {label: spellings.setdefault(name_key(name), name) for label, name in wanted.items()}
            is_same = all(old == new for old, new in labels.items())
            domains[domain] = images if is_same else [own._replace(label=labels[own.label]) for own in images]
        return replace(self, domains=domains)

    def without_splits(self) -> "Manifest":
        domains = {
            name: [image._replace(splits=0) if image.splits else image for image in images]
            for name, images in self.domains.items()
        }
        return replace(self, domains=domains)


def manifest_of(
    domains: Mapping[str, list[ImageFile]], notes: Iterable[str] = (), *, has_split_column: bool = False
) -> Manifest:
    """Spellings of one domain are merged under the commonest."""
    spellings = grouped(sorted(domains, key=lambda name: (-len(domains[name]), name)), name_key)
    merged = {names[0]: [image for name in names for image in domains[name]] for names in spellings.values()}
    ordered = {name: merged[name] for name in in_order(merged)}
    return Manifest(ordered, list(notes), has_split_column).renamed({})


def require_distinct(domains: Iterable[str], where: object) -> None:
    domains = list(domains)
    for key, count in Counter(map(name_key, domains)).items():
        if count > 1:
            twins = " and ".join(name for name in domains if name_key(name) == key)
            raise InputError(f"{twins} in {where} name the same domain. Merge or rename them.")


def require_different(contents: Mapping[str, object]) -> None:
    for (name, own), (other, others) in combinations(contents.items(), 2):
        if own == others:
            raise InputError(f"The domains {name} and {other} hold the same images, so neither is held out.")


def is_too_many(unreadable: int, files: int) -> bool:
    return unreadable == files or unreadable > max(TOLERATED_FILES, TOLERATED_SHARE * files)


def for_training(splits: int) -> bool:
    """Whether a source domain uses an image, to train or to validate."""
    return splits != Split.TEST
