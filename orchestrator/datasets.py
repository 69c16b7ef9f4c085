"""Finds the experiment's datasets and says which domains are held out."""

from collections import Counter
from dataclasses import dataclass

from orchestrator import digits
from orchestrator.experiment import Experiment
from orchestrator.known_datasets import BENCHMARKS, benchmark_named
from orchestrator.manifest import Manifest, read_folders
from orchestrator.names import name_key
from orchestrator.records import MEAN
from ssel.errors import InputError, unknown


@dataclass(frozen=True)
class Dataset:
    name: str
    domains: tuple[str, ...]
    manifest: Manifest | None  # None for a benchmark that is not on disk
    how_to_get: str = ""


def find_datasets(experiment: Experiment) -> list[Dataset]:
    datasets = [_find(experiment, text) for text in experiment.grid.datasets]
    for name, count in Counter(dataset.name for dataset in datasets).items():
        if count > 1:
            raise InputError(
                f"{count} datasets are called {name}. Rename a folder, or link to it by a new name."
            )
    return datasets


def held_out_domains(experiment: Experiment, datasets: list[Dataset]) -> dict[str, list[str]]:
    targets = {name_key(target): target for target in experiment.grid.targets}
    if list(targets) == ["all"]:
        return {dataset.name: list(dataset.domains) for dataset in datasets}
    known = [domain for dataset in datasets for domain in dataset.domains]
    for key, target in targets.items():
        if key not in map(name_key, known):
            raise unknown("domain in targets", target, known)
    held_out = {d.name: [domain for domain in d.domains if name_key(domain) in targets] for d in datasets}
    for name, domains in held_out.items():
        if not domains:
            raise InputError(f"targets names no domain of {name}. Add one, or drop {name} from datasets.")
    return held_out


def _find(experiment: Experiment, text: str) -> Dataset:
    if text == digits.NAME:
        return _on_disk(text, read_folders(digits.digits_folder()))
    if benchmark := benchmark_named(text):
        data_root = experiment.path("data_root", experiment.grid.data_root)
        beside = experiment.path("datasets", text)
        if folder := benchmark.find(data_root) or (beside if beside.is_dir() else None):
            return _on_disk(benchmark.name, read_folders(folder))
        return Dataset(benchmark.name, benchmark.domains, None, benchmark.how_to_get(data_root))
    folder = experiment.path("datasets", text)
    if not folder.exists() and "/" not in text:
        raise InputError(
            f"{unknown('dataset', text, [*BENCHMARKS, digits.NAME])} There is no folder {folder}."
        )
    name = text.rstrip("/").rpartition("/")[2]
    return _on_disk(name if name.strip(".~") else folder.name, read_folders(folder))


def _on_disk(name: str, manifest: Manifest) -> Dataset:
    if MEAN in manifest.domains:
        raise InputError(
            f"{name} has a domain called {MEAN}, which the tables use for the average. Rename it."
        )
    return Dataset(name, tuple(manifest.domains), manifest)
