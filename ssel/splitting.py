"""The seeded split of the source domains into training and validation."""

from collections.abc import Mapping

import numpy as np

from ssel.domain import VALIDATION_SHARE, Domain
from ssel.errors import InputError, require
from ssel.sampling import Stream, generator


def split(sources: Mapping[str, Domain], seed: int) -> tuple[dict[str, Domain], dict[str, Domain]]:
    """Split every class of every source 80/20, by the seed and the images' content alone.

    Copies of an image stay on one side, also across domains, and so does a group. A domain too small to
    spare an image is absent from the validation part. A domain that has a split of its own keeps it.
    """
    names = sorted(sources)
    ordered = [sources[name].take(np.lexsort((sources[name].labels, sources[name].keys))) for name in names]
    sizes = [len(domain) for domain in ordered]
    keys = np.concatenate([domain.keys for domain in ordered])
    labels = np.concatenate([domain.labels for domain in ordered])
    domains = np.repeat(np.arange(len(ordered)), sizes)
    has_groups = any(domain.groups is not None for domain in ordered)
    groups = np.concatenate([own.keys if own.groups is None else own.groups for own in ordered])
    units = _units(keys, groups) if has_groups else keys

    is_free = np.repeat([domain.is_validation is None for domain in ordered], sizes)
    is_validation = np.concatenate(
        [np.zeros(len(own), bool) if own.is_validation is None else own.is_validation for own in ordered]
    )
    choose = _choose_groups if has_groups else choose_validation
    is_validation[is_free] = choose(units[is_free], labels[is_free], domains[is_free], seed)
    if not is_free.all():
        # Official splits do hold copies on both sides.
        is_validation &= ~np.isin(units, units[~is_validation])

    parts = list(zip(names, ordered, np.split(is_validation, np.cumsum(sizes)[:-1]), strict=True))
    training = {name: domain.take(~mask) for name, domain, mask in parts}
    validation = {name: domain.take(mask) for name, domain, mask in parts if mask.any()}
    if not validation:
        needs = "a source needs 2 groups" if has_groups else "some class needs 2 different images in a source"
        raise InputError(f"No image is left for validation: {needs}.")
    return training, validation


def _units(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each image, the least key that copies and groups tie it to."""
    units, ties = keys, [np.unique(own, return_inverse=True)[1] for own in (groups, keys)]
    while True:
        before = units
        for tie in ties:
            least = np.full(tie.max() + 1, units.max())
            np.minimum.at(least, tie, units)
            units = least[tie]
        if np.array_equal(units, before):
            return units


def _choose_groups(units: np.ndarray, labels: np.ndarray, domains: np.ndarray, seed: int) -> np.ndarray:
    """Groups differ in size and mix classes. Each is taken if it brings the classes nearer to their fifth."""
    cells = np.unique(np.stack([domains, labels]), axis=1, return_inverse=True)[1].ravel()
    totals = np.bincount(cells)
    taken, chosen = np.zeros_like(totals), np.zeros(len(units), bool)
    order = np.argsort(_shuffle_keys(units, seed), kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(units[order])) + 1) if len(order) else []
    counted = [(own, *np.unique(cells[own], return_counts=True)) for own in members]

    def take(own: np.ndarray, at: np.ndarray, counts: np.ndarray) -> None:
        if (taken[at] + counts < totals[at]).all():  # every class stays in training
            taken[at] += counts
            chosen[own] = True

    for own, at, counts in counted:
        short = VALIDATION_SHARE * totals[at] - taken[at]
        if np.abs(short - counts).sum() < np.abs(short).sum():
            take(own, at, counts)
    for domain in np.setdiff1d(domains, domains[chosen]):
        # Every group of this domain is far more than a fifth of it.
        for own, at, counts in sorted(counted, key=lambda group: len(group[0])):
            if domain in domains[own] and not chosen[domains == domain].any():
                take(own, at, counts)
    return chosen


def choose_validation(keys: np.ndarray, labels: np.ndarray, domains: np.ndarray, seed: int) -> np.ndarray:
    distinct, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(_shuffle_keys(distinct, seed))
    chosen = np.zeros(len(distinct), bool)
    for domain in np.unique(domains):
        # An image that several domains hold is dealt by the first of them.
        own = order[domains[first[order]] == domain]
        own_labels = labels[first[own]]
        classes = [own[own_labels == label] for label in np.unique(own_labels)]
        for members in classes:
            chosen[members[: round(VALIDATION_SHARE * len(members))]] = True
        largest = max(classes, key=len, default=own)
        if len(largest) >= 2:
            chosen[largest[0]] = True
    for domain in np.unique(domains):
        # Only a domain made of other domains' images can have lost all of them to validation.
        if chosen[members := copy_of[domains == domain]].all():
            chosen[members] = False
    return chosen[copy_of]


def _shuffle_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64's finaliser: a bijection, so that each seed orders the keys in a new way."""
    mixed = keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def subset(training: Mapping[str, Domain], count: int, seed: int) -> dict[str, Domain]:
    """Every class of every domain gives an image in turn, so a smaller subset lies inside a larger one."""
    turns = []
    for number, domain in enumerate(training.values()):
        order = generator(seed, Stream.SUBSET, number).permutation(len(domain))
        turn = np.empty(len(domain))
        for place, label in enumerate(np.unique(domain.labels)):
            members = order[domain.labels[order] == label]
            turn[members] = np.arange(len(members)) + place / len(domain)
        turns.append(turn)
    joined = np.concatenate(turns)
    check_subset(count, int((joined < 1).sum()))
    is_kept = joined.argsort(kind="stable").argsort() < count
    parts = np.split(is_kept, np.cumsum([*map(len, turns)])[:-1])
    return {name: domain.take(own) for (name, domain), own in zip(training.items(), parts, strict=True)}


def check_subset(count: int, cells: int) -> None:
    require(cells <= count, "train.subset", count, f"at least {cells}, for each class of each source")
