"""`ssel data check`: what a dataset holds and what is wrong with it. It needs no Ray and writes no shard."""

import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from orchestrator.console import aligned, say
from orchestrator.data.datasets import Dataset
from orchestrator.data.digests import hash_files
from orchestrator.data.manifest import ImageFile, is_too_many, require_different
from orchestrator.data.names import Split, in_order
from orchestrator.data.summary import count_differences
from orchestrator.grouping import grouped
from orchestrator.progress import progress
from orchestrator.storage import location, read_unchanging
from orchestrator.wording import some
from ssel.errors import InputError
from ssel.images import try_decode

FILES_PER_ROUND = 256
MOST_SHOWN = 10
IMBALANCE = 5  # the largest class over the smallest, from which it is pointed out


def audit(dataset: Dataset) -> None:
    """Prints everything, and then raises if its files would make a run refuse it."""
    manifest = dataset.manifest
    digests = hash_files(manifest.paths)
    errors = _decoding_errors({digest: path for path, digest in digests.by_path.items()})
    unreadable = digests.unopened | {
        path: errors[own] for path, own in digests.by_path.items() if own in errors
    }
    domains = {
        name: [own for own in images if own.path not in unreadable]
        for name, images in manifest.domains.items()
    }
    counts = {name: Counter(image.label for image in images) for name, images in domains.items()}
    classes = in_order(set().union(*counts.values()))

    total = sum(map(len, domains.values()))
    say(f"{dataset.name}: {total:,} images, {len(domains)} domains, {len(classes)} classes")
    findings = [*manifest.notes, *_class_findings(counts, classes)]
    if dataset.benchmark:
        text = count_differences(
            dataset.benchmark.name, {n: len(own) for n, own in domains.items()}, len(classes)
        )
        findings.insert(
            0, f"This {text}" if text else f"The counts are those of the published {dataset.benchmark.name}."
        )
    findings += [
        f"Unreadable files: {len(unreadable):,}",
        *(f"  {path}: {why}" for path, why in sorted(unreadable.items())),
    ]
    for line in [
        "",
        *_count_table(domains, counts, classes),
        "",
        *findings,
        *_duplicates(domains, digests.by_path),
    ]:
        say(line)

    for name, images in manifest.domains.items():
        if is_too_many(lost := len(images) - len(domains[name]), len(images)):
            raise InputError(f"{lost} of the {len(images)} files of domain {name} are unreadable.")
    require_different(
        {name: {digests.by_path[own.path] for own in images} for name, images in domains.items()}
    )


def _decoding_errors(files: dict[str, str]) -> dict[str, str]:
    """By digest. Pillow releases the interpreter while it decodes."""

    def error_of(digest: str) -> str | None:
        result = try_decode(read_unchanging(location(files[digest])), 8)
        return result if isinstance(result, str) else None

    digests = list(files)
    errors: dict[str, str] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Decoding") as report:
        for start in range(0, len(digests), FILES_PER_ROUND):
            part = digests[start : start + FILES_PER_ROUND]
            errors |= {own: error for own, error in zip(part, pool.map(error_of, part), strict=True) if error}
            report(start / len(digests), f"{start:,} of {len(digests):,} images")
    return errors


def _count_table(
    domains: dict[str, list[ImageFile]], counts: dict[str, Counter[str]], classes: list[str]
) -> list[str]:
    rows = [(label, [own[label] for own in counts.values()]) for label in classes]
    rows.append(("(all)", [*map(len, domains.values())]))
    for split in Split:
        sizes = [sum(bool(image.splits & split.value) for image in images) for images in domains.values()]
        rows += [(f"({str(split.name).lower()})", sizes)] * any(sizes)
    groups = [len({image.group for image in images} - {""}) for images in domains.values()]
    rows += [("(groups)", groups)] * any(groups)
    return aligned(["class", *domains], [[name, *(f"{count:,}" for count in own)] for name, own in rows])


def _class_findings(counts: dict[str, Counter[str]], classes: list[str]) -> Iterator[str]:
    for name, own in counts.items():
        if lacking := [label for label in classes if label not in own]:
            yield f"{name} has no image of: {some(lacking)}."
        if own and max(own.values()) >= IMBALANCE * min(own.values()):
            (largest, most), *_, (smallest, least) = own.most_common()
            yield (
                f"{name} is imbalanced: {most:,} of {largest} ({most / own.total():.0%}), "
                f"{least:,} of {smallest}. See train.balance_classes."
            )


def _duplicates(domains: dict[str, list[ImageFile]], digests: dict[str, str]) -> Iterator[str]:
    placed = ((name, image) for name, images in domains.items() for image in images)
    copies = grouped(placed, lambda own: digests[own[1].path])
    sets = [own for own in copies.values() if len(own) > 1]
    kinds = {
        "within a domain": [own for own in sets if len({name for name, _ in own}) < len(own)],
        "across domains": [own for own in sets if len({name for name, _ in own}) > 1],
        "with different labels": [own for own in sets if len({image.label for _, image in own}) > 1],
    }
    for kind, found in kinds.items():
        yield f"Sets of duplicates {kind}: {len(found):,}"
        yield from (f"  {some((image.path for _, image in own), 3)}" for own in found[:MOST_SHOWN])
        if len(found) > MOST_SHOWN:
            yield f"  and {len(found) - MOST_SHOWN:,} more"
