"""Which domains a training learns from, and which it is scored on."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.data.class_map import check_classes
from orchestrator.data.datasets import Dataset
from orchestrator.data.folders import EXPECTED
from orchestrator.data.names import SPLITS, Split, name_key
from orchestrator.state.records import MEAN
from orchestrator.wording import some
from ssel.errors import InputError, unknown


class Fold(NamedTuple):
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    names_source: bool = False  # other folds have the same targets, so a column must name its source

    @property
    def label(self) -> str:
        return f"{self.sources[0]} → " * self.names_source + "+".join(self.targets)

    def one_by_one(self) -> list["Fold"]:
        """An adaptation trains for each target anew."""
        return [self._replace(targets=(target,)) for target in self.targets]


def find_folds(
    sources: Sequence[str], targets: Sequence[str], datasets: list[Dataset]
) -> dict[str, list[Fold]]:
    for key, names, words in [("sources", sources, ("rest", "each")), ("targets", targets, ("all", "none"))]:
        for name in names if _word(names) not in words else ():
            if not any(own.is_called(domain, name) for own in datasets for domain in own.domains):
                raise unknown(
                    f"domain in {key}", name, [domain for own in datasets for domain in own.domains]
                )
    return {dataset.name: _folds(dataset, sources, targets) for dataset in datasets}


def _word(names: Sequence[str]) -> str | None:
    return name_key(names[0]) if len(names) == 1 else None


def _folds(dataset: Dataset, sources: Sequence[str], targets: Sequence[str]) -> list[Fold]:
    def named(key: str, names: Sequence[str]) -> tuple[str, ...]:
        if not (
            found := [own for own in dataset.domains if any(dataset.is_called(own, name) for name in names)]
        ):
            raise InputError(f"{key} names no domain of {dataset.name}. Add one, or drop it from datasets.")
        return tuple(found)

    def without(domains: Sequence[str], *dropped: str) -> tuple[str, ...]:
        return tuple(own for own in domains if own not in dropped)

    rule, is_all = _word(sources), _word(targets) == "all"
    _check_domains(dataset, holds_out=_word(targets) != "none")
    if _word(targets) == "none":
        if rule == "each":
            raise InputError("sources: each is for scoring on the other domains, so it needs targets.")
        folds = [Fold(tuple(dataset.domains) if rule == "rest" else named("sources", sources), ())]
    elif rule not in ("rest", "each"):
        own = named("sources", sources)
        held_out = without(dataset.domains, *own) if is_all else named("targets", targets)
        if both := sorted({*own} & {*held_out}):
            raise InputError(f"{both[0]} is in both sources and targets. A target must be held out.")
        if not held_out:
            raise InputError(f"sources names every domain of {dataset.name}. Drop one, or set targets: none.")
        folds = [Fold(own, held_out)]
    else:
        held_out = _all_targets(dataset) if is_all else named("targets", targets)
        if rule == "rest":
            folds = [Fold(without(dataset.domains, target), (target,)) for target in held_out]
        else:
            folds = [Fold((own,), rest, True) for own in dataset.domains if (rest := without(held_out, own))]
    _check_sources(dataset, {source for fold in folds for source in fold.sources})
    return folds


def _check_domains(dataset: Dataset, *, holds_out: bool) -> None:
    if holds_out and len(dataset.domains) < 2:
        raise InputError(
            f"{dataset.name} holds one domain only, {dataset.domains[0]}. Holding one out takes 2."
        )
    if MEAN in dataset.domains:
        raise InputError(
            f"{dataset.name} has a domain called {MEAN}, which names the tables' average. Rename it."
        )
    if dataset.found:
        check_classes(dataset.name, dataset.manifest)


def _all_targets(dataset: Dataset) -> tuple[str, ...]:
    if (known := dataset.benchmark) and known.targets:
        return tuple(own for own in dataset.domains if known.domain(own) in known.targets)
    if all(name_key(domain) in SPLITS for domain in dataset.domains):
        raise InputError(
            f"{dataset.name} holds the splits {some(dataset.domains)} and no domains. {EXPECTED}. "
            "To hold out a split all the same, name it in targets."
        )
    return tuple(dataset.domains)


def _check_sources(dataset: Dataset, sources: set[str]) -> None:
    for name in sorted(sources) if dataset.follows_splits else ():
        if not any(image.splits & Split.TRAIN for image in dataset.manifest.domains[name]):
            raise InputError(
                f"Domain {name} of {dataset.name} has no training split, so it cannot be a source. "
                "Hold out only that domain, or set `splits: random`."
            )
