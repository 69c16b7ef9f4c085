"""Turns a manifest into what trials read: each domain's shards, labels and content keys."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.console import say
from orchestrator.data.digests import Digests, hash_files
from orchestrator.data.manifest import ImageFile, Manifest, is_too_many, require_different
from orchestrator.data.names import Split, name_key
from orchestrator.data.shards import Index, Shard, plan_shards, read_index
from orchestrator.state.records import DomainRecord
from orchestrator.storage import Location, each
from ssel.errors import InputError
from ssel.images import DECODER_VERSION

Decode = Callable[[Sequence[Shard]], None]  # writes these shards


@dataclass(frozen=True, eq=False)
class PreparedDomain:
    """Its images are in the order of their content keys."""

    shards: tuple[Location, ...]
    sizes: np.ndarray  # [distinct images, 2], in the order of the shards
    rows: np.ndarray  # [n]: into `sizes`; copies share a row
    keys: np.ndarray  # [n]
    labels: np.ndarray  # [n]: into the record's classes
    splits: np.ndarray  # [n]: `Split` flags, or zeros
    groups: np.ndarray | None  # [n]; an image in no group has its own key
    record: DomainRecord

    def as_source(self) -> "PreparedDomain":
        return self._only(self.splits != Split.TEST)

    def as_target(self) -> "PreparedDomain":
        is_test = self.splits & Split.TEST > 0
        return self._only(is_test) if is_test.any() else self

    @property
    def is_validation(self) -> np.ndarray | None:
        is_validation = self.splits & (Split.TRAIN | Split.VALIDATION) == Split.VALIDATION
        return is_validation if is_validation.any() else None

    @property
    def classes(self) -> list[str]:
        names = list(self.record.class_counts)
        return [names[number] for number in np.flatnonzero(np.bincount(self.labels))]

    def _only(self, kept: np.ndarray) -> "PreparedDomain":
        if kept.all():
            return self
        arrays = {name: getattr(self, name) for name in ("rows", "keys", "labels", "splits", "groups")}
        return replace(self, **{name: own[kept] for name, own in arrays.items() if own is not None})


Prepared = dict[str, PreparedDomain]


def prepare(manifest: Manifest, sides: Sequence[int], cache: Location, decode: Decode) -> dict[int, Prepared]:
    """The dataset at each kept side."""
    digests = hash_files(manifest.paths)
    shards = {side: domain_shards(manifest, digests, side, cache) for side in sides}
    indexes = _indexes([shard for own in shards.values() for part in own.values() for shard in part], decode)
    prepared = {
        side: {
            name: _index(name, manifest.domains[name], digests, own, indexes) for name, own in planned.items()
        }
        for side, planned in shards.items()
    }
    for domains in prepared.values():
        _compare(domains)
    for domain in prepared[sides[0]].values():
        for path, reason in domain.record.unreadable.items():
            say(f"Left out {path}: {reason}")
    return prepared


def domain_shards(manifest: Manifest, digests: Digests, side: int, cache: Location) -> dict[str, list[Shard]]:
    known = digests.by_path
    return {
        name: plan_shards({known[own.path]: own.path for own in images if own.path in known}, side, cache)
        for name, images in manifest.domains.items()
    }


def _indexes(shards: list[Shard], decode: Decode) -> dict[Location, Index]:
    """A shard that is missing or was cut short is written."""

    def read(wanted: Iterable[Shard]) -> dict[Location, Index]:
        paths = [shard.path for shard in wanted]
        found = each(read_index, paths, paths[0]) if paths else []
        return {path: index for path, index in zip(paths, found, strict=True) if index}

    indexes = read(shards)
    if missing := list({shard.path: shard for shard in shards if shard.path not in indexes}.values()):
        decode(missing)
        indexes |= read(missing)
    return indexes


def _compare(domains: Prepared) -> None:
    require_different({name: domain.shards for name, domain in domains.items()})
    for domain in domains.values():
        target, sources = (
            domain.as_target(),
            [own.as_source() for own in domains.values() if own is not domain],
        )
        domain.record.shared = int(np.isin(target.keys, np.concatenate([own.keys for own in sources])).sum())
        if target.groups is not None:
            seen = [own.groups[own.groups != own.keys] for own in sources if own.groups is not None]
            domain.record.shared_groups = (
                len(np.intersect1d(target.groups, np.concatenate(seen))) if seen else 0
            )


def _index(
    name: str, images: list[ImageFile], digests: Digests, shards: list[Shard], indexes: dict[Location, Index]
) -> PreparedDomain:
    rows: dict[str, int] = {}
    errors, sizes = {}, []
    for shard in shards:
        for digest, (height, width, error) in zip(shard.files, indexes[shard.path], strict=True):
            if error is None:
                rows[digest] = len(rows)
                sizes.append((height, width))
            else:
                errors[digest] = error

    known = digests.by_path
    readable = sorted((known[own.path], *own[1:]) for own in images if known.get(own.path) in rows)
    unreadable = {
        own.path: digests.unopened.get(own.path) or errors[known[own.path]]
        for own in images
        if known.get(own.path) not in rows
    }
    if is_too_many(len(unreadable), len(images)):
        examples = "".join(f"\n  {path}: {reason}" for path, reason in list(unreadable.items())[:10])
        raise InputError(
            f"{len(unreadable)} of the {len(images)} files of domain {name} are unreadable:{examples}"
        )

    contents, labels, splits, groups = zip(*readable, strict=True)
    counts = dict(sorted(Counter(labels).items()))
    numbers = {label: number for number, label in enumerate(counts)}
    keys = [int(digest[:16], 16) for digest in contents]
    group_keys = [_key(group) if group else key for group, key in zip(groups, keys, strict=True)]
    return PreparedDomain(
        shards=tuple(shard.path for shard in shards),
        sizes=np.array(sizes),
        rows=np.array([rows[digest] for digest in contents]),
        keys=np.array(keys, np.uint64),
        labels=np.array([numbers[label] for label in labels]),
        splits=np.array(splits, np.uint8),
        groups=np.array(group_keys, np.uint64) if any(groups) else None,
        record=DomainRecord(
            fingerprint=_fingerprint(readable, {label: name_key(label) for label in counts}),
            class_counts=counts,
            unreadable=unreadable,
            follows_splits=any(splits),
        ),
    )


def _key(group: str) -> int:
    return int.from_bytes(hashlib.sha256(group.encode(errors="backslashreplace")).digest()[:8])


def _fingerprint(readable: list[tuple[str, str, int, str]], classes: dict[str, str]) -> str:
    """Splits and groups count only where there are any."""
    images = sorted(
        (digest, classes[label], *(rest if any(rest) else ())) for digest, label, *rest in readable
    )
    return hashlib.sha256(json.dumps([DECODER_VERSION, images]).encode()).hexdigest()
