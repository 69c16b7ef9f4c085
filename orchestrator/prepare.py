"""Turns a manifest into what trials read: each domain's shards, labels and content keys."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.console import say
from orchestrator.manifest import ImageFile, Manifest
from orchestrator.names import name_key
from orchestrator.progress import progress
from orchestrator.records import DomainRecord
from orchestrator.shards import Shard, plan_shards, read_index, write_missing
from ssel.errors import InputError
from ssel.images import DECODER_VERSION

# A domain is refused if it has more unreadable files than both of these.
TOLERATED_FILES, TOLERATED_SHARE = 5, 0.01
FILES_PER_TASK = 256


@dataclass(frozen=True, eq=False)
class PreparedDomain:
    """Its images are in the order of their content keys."""

    shards: tuple[Path, ...]
    sizes: np.ndarray  # [distinct images, 2], in the order of the shards
    rows: np.ndarray  # [n]: into `sizes`; copies share a row
    keys: np.ndarray  # [n]
    class_names: list[str]
    labels: np.ndarray  # [n]: into `class_names`
    record: DomainRecord


Prepared = dict[str, PreparedDomain]


def prepare(manifest: Manifest, sides: Iterable[int], cache: Path) -> dict[int, Prepared]:
    """The dataset at each kept side."""
    digests, unopened = hash_files(manifest)
    shards = {
        (side, name): plan_shards(distinct_files(images, digests), side, cache)
        for side in sides
        for name, images in manifest.domains.items()
    }
    write_missing([shard for own in shards.values() for shard in own])
    prepared: dict[int, Prepared] = {}
    for (side, name), own in shards.items():
        prepared.setdefault(side, {})[name] = _index(name, manifest.domains[name], digests, unopened, own)
    for domains in prepared.values():
        _count_shared(domains)
    for domain in next(iter(prepared.values())).values():
        for path, reason in domain.record.unreadable.items():
            say(f"Left out {path}: {reason}")
    return prepared


def _count_shared(domains: Prepared) -> None:
    for name, domain in domains.items():
        others = {other: own for other, own in domains.items() if other != name}
        domain.record.shared = int(
            np.isin(domain.keys, np.concatenate([own.keys for own in others.values()])).sum()
        )
        for other, own in others.items():
            if own.shards == domain.shards:
                raise InputError(
                    f"The domains {name} and {other} hold the same images, so neither is held out."
                )


def distinct_files(images: list[ImageFile], digests: dict[str, str]) -> dict[str, str]:
    return {digests[image.path]: image.path for image in images if image.path in digests}


def hash_files(manifest: Manifest) -> tuple[dict[str, str], dict[str, str]]:
    """Each file's digest, and the reason for each that cannot be opened."""
    paths = [image.path for images in manifest.domains.values() for image in images]
    digests, unopened = {}, {}

    def hash_some(start: int) -> None:
        for path in paths[start : start + FILES_PER_TASK]:
            try:
                digests[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
            except OSError as error:
                unopened[path] = str(error.strerror)

    with ThreadPoolExecutor() as pool, progress("Reading") as report:
        for _ in pool.map(hash_some, range(0, len(paths), FILES_PER_TASK)):
            report(len(digests) / len(paths), f"{len(digests):,} of {len(paths):,} files")
    return digests, unopened


def _index(
    name: str, images: list[ImageFile], digests: dict[str, str], unopened: dict[str, str], shards: list[Shard]
) -> PreparedDomain:
    index = [entry for shard in shards for entry in read_index(shard)]
    errors = {entry["digest"]: entry["error"] for entry in index if entry["error"] is not None}
    decoded = [entry for entry in index if entry["error"] is None]
    rows = {entry["digest"]: row for row, entry in enumerate(decoded)}

    readable = sorted((digests[path], label) for path, label in images if digests.get(path) in rows)
    unreadable = {
        path: unopened.get(path) or errors[digests[path]]
        for path, _ in images
        if digests.get(path) not in rows
    }
    if not readable or len(unreadable) > max(TOLERATED_FILES, TOLERATED_SHARE * len(images)):
        examples = "".join(f"\n  {path}: {reason}" for path, reason in list(unreadable.items())[:10])
        raise InputError(
            f"{len(unreadable)} of the {len(images)} files of domain {name} are unreadable:{examples}"
        )

    counts = dict(sorted(Counter(label for _, label in readable).items()))
    numbers = {label: number for number, label in enumerate(counts)}
    content = [DECODER_VERSION, sorted((digest, name_key(label)) for digest, label in readable)]
    fingerprint = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return PreparedDomain(
        shards=tuple(shard.path for shard in shards),
        sizes=np.array([(entry["height"], entry["width"]) for entry in decoded]),
        rows=np.array([rows[digest] for digest, _ in readable]),
        keys=np.array([int(digest[:16], 16) for digest, _ in readable], np.uint64),
        class_names=list(counts),
        labels=np.array([numbers[label] for _, label in readable]),
        record=DomainRecord(fingerprint=fingerprint, class_counts=counts, unreadable=unreadable),
    )
