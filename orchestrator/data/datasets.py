"""Finds the experiment's datasets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.data import archives, digits
from orchestrator.data.class_map import Rule, apply_rules, refuse_unused, rules_of
from orchestrator.data.config import DatasetConfig
from orchestrator.data.copies import download, find_copy, how_to_get
from orchestrator.data.known import BENCHMARKS, Benchmark, benchmark_named, benchmark_with
from orchestrator.data.manifest import Manifest, for_training
from orchestrator.data.names import Split, name_key
from orchestrator.data.sources import read_source
from orchestrator.data.summary import count_differences
from orchestrator.storage import Location, Remote, user_location
from ssel.errors import InputError, unknown


@dataclass(frozen=True)
class Dataset:
    name: str
    config: DatasetConfig
    benchmark: Benchmark | None
    found: Manifest | None  # None for a benchmark that is not on disk

    @property
    def manifest(self) -> Manifest:
        assert self.found
        return self.found

    @property
    def domains(self) -> list[str]:
        return list(self.found.domains if self.found else self.benchmark.counts if self.benchmark else ())

    @property
    def follows_splits(self) -> bool:
        return bool(self.found) and any(images[0].splits for images in self.manifest.domains.values())

    @property
    def notes(self) -> list[str]:
        notes = [f"{self.name}: {note}" for note in self.manifest.notes] if self.found else []
        if self.found and self.benchmark:
            counts = {name: len(images) for name, images in self.manifest.domains.items()}
            classes = set().union(*map(self.manifest.classes, counts))
            if text := count_differences(self.benchmark.name, counts, len(classes)):
                notes.append(f"{self.name} {text}")
        return notes

    def is_called(self, domain: str, spelling: str) -> bool:
        published = self.benchmark and self.benchmark.domain(spelling)
        is_alias = published and self.benchmark and published == self.benchmark.domain(domain)
        return name_key(domain) == name_key(spelling) or bool(is_alias)


def find_datasets(configs: Sequence[DatasetConfig], data_root: Location) -> list[Dataset]:
    datasets = [_find(config, data_root) for config in configs]
    for name, count in Counter(dataset.name for dataset in datasets).items():
        if count > 1:
            raise InputError(f"{count} datasets are called {name}. Give one a `name:` beside its `path:`.")
    return _with_class_maps(datasets)


def require_obtainable(datasets: Sequence[Dataset], data_root: Location) -> None:
    """Before anything is downloaded."""
    missing = [own.benchmark for own in datasets if not own.found and own.benchmark]
    if lines := [
        f"{own.name} is not in {data_root}. {how_to_get(own, data_root)}"
        for own in missing
        if not own.download
    ]:
        raise InputError("\n".join(lines))


def download_missing(datasets: list[Dataset], data_root: Location) -> None:
    for dataset in datasets:
        # Two benchmarks may come from one download.
        if not dataset.found and dataset.benchmark and not find_copy(dataset.benchmark, data_root):
            download(dataset.benchmark, data_root)


def _find(config: DatasetConfig, data_root: Location) -> Dataset:
    benchmark = None
    source: Location | None
    if config.domains:
        from orchestrator.data.objects import read_objects

        name, manifest = "dataset", read_objects(config.domains)
    else:
        path = user_location("datasets", config.path, config.start)
        if config.path == digits.NAME:
            name, source = digits.NAME, digits.digits_folder()
        elif not archives.SUFFIX.search(config.path) and (benchmark := benchmark_named(config.path)):
            if isinstance(data_root, Remote):
                data_root.check_bucket()
            name, source = (
                benchmark.name,
                find_copy(benchmark, data_root) or (path if path.is_dir() else None),
            )
            if not source:
                return Dataset(config.name or name, config, benchmark, None)
        elif re.fullmatch(r"[\w -]+", config.path) and not path.exists():
            known = [*BENCHMARKS, digits.NAME]
            raise InputError(f"{unknown('dataset', config.path, known)} There is no folder {path}.")
        else:
            name, source = _name_of(config.path, path), path
        manifest = read_source(source, config)
        if source != path and path.is_dir():
            manifest.notes.append(f"{source} is read. For the folder {path}, write ./{config.path}.")
    benchmark = benchmark or benchmark_with(manifest.domains) or benchmark_named(name)
    return Dataset(config.name or name, config, benchmark, _with_splits(name, manifest, config.splits))


def _name_of(written: str, path: Location) -> str:
    """As the user wrote it, since a link may have another name than what it leads to."""
    name = written.rstrip("/").rpartition("/")[2]
    if not name.strip(".~"):
        return path.name
    if path.is_dir():
        return name
    return path.parent.name if not path.exists() else re.sub(r"(\.tar)?\.\w+$", "", name)


def _with_splits(name: str, manifest: Manifest, rule: str) -> Manifest:
    if rule == "random" or (rule == "auto" and not manifest.has_split_column):
        return manifest.without_splits()
    sides: dict[str, int] = {}
    for domain, images in manifest.domains.items():
        for image in images:
            if not image.splits:
                raise InputError(f"{name} names no split for {image.path} of {domain}. Set `splits: random`.")
            side = image.splits & Split.TRAIN
            if image.group and for_training(image.splits) and sides.setdefault(image.group, side) != side:
                raise InputError(
                    f"{name} has group {image.group} in both its training and its validation split. "
                    "Move it to one side, or set `splits: random`."
                )
    return manifest


def _with_class_maps(datasets: list[Dataset]) -> list[Dataset]:
    """A rule must meet a class in one of the datasets that it is given for."""
    mapped = []
    used: set[Rule] = set()
    for dataset in datasets:
        if dataset.found and dataset.config.class_map:
            manifest, own = apply_rules(dataset.manifest, rules_of(dataset.config.class_map))
            dataset, used = replace(dataset, found=manifest), used | own
        mapped.append(_with_class_names(dataset))
    for dataset in datasets:
        sharing = [own for own in datasets if own.config.class_map == dataset.config.class_map]
        for rule in rules_of(dataset.config.class_map):
            if (
                rule not in used
                and name_key(rule[1]) != name_key(rule[2])
                and all(own.found for own in sharing)
            ):
                raise refuse_unused(rule, [own.manifest for own in sharing])
    return mapped


def _with_class_names(dataset: Dataset) -> Dataset:
    """Only class folders are meant, since lists number the classes in other orders."""
    if not (dataset.found and dataset.benchmark and dataset.benchmark.class_numbers):
        return dataset
    numbered = (own for images in dataset.manifest.domains.values() for own in images if own.label.isdigit())
    if any(image.path.split("/")[-2] != image.label for image in numbered):
        return dataset
    rules: list[Rule] = [
        (None, str(number), own) for number, own in enumerate(dataset.benchmark.class_numbers)
    ]
    return replace(dataset, found=apply_rules(dataset.manifest, rules)[0])
