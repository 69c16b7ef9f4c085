"""What a reader of the results should know about a dataset."""

from collections.abc import Collection, Mapping

from orchestrator.data.known import BENCHMARKS
from orchestrator.data.names import some
from orchestrator.records import DomainRecord

Domains = Mapping[str, DomainRecord]


def count_differences(benchmark: str, counts: Mapping[str, int], classes: int) -> str | None:
    """None if the counts are the published ones."""
    published = BENCHMARKS[benchmark]
    found = {published.domain(name) or name: count for name, count in counts.items()}
    if found == published.counts and classes == published.classes:
        return None
    pairs = [
        f"{name} {found.get(name, 0):,} of {published.counts.get(name, 0):,}"
        for name in {**published.counts, **found}
    ]
    return (
        f"is not the published {benchmark}. Images found, of those expected: {', '.join(pairs)}. "
        f"Classes: {classes} of {published.classes}. {published.remark}"
    ).rstrip()


def differences(benchmark: str | None, domains: Domains) -> str | None:
    counts = {name: sum(domain.class_counts.values()) for name, domain in domains.items()}
    return count_differences(benchmark, counts, len(classes_of(domains))) if benchmark in BENCHMARKS else None


def classes_of(domains: Domains) -> set[str]:
    return {label for domain in domains.values() for label in domain.class_counts}


def dataset_notes(
    dataset: str, benchmark: str | None, domains: Domains, targets: Collection[str]
) -> list[str]:
    notes = [f"{dataset} {text}"] if (text := differences(benchmark, domains)) else []
    if any(domain.follows_splits for domain in domains.values()):
        notes.append(
            f"{dataset}: with its own splits; a held-out domain that has a test split is scored on that."
        )
    classes = classes_of(domains)
    for name, domain in domains.items():
        if domain.unreadable:
            notes.append(f"{dataset}/{name}: unreadable files left out: {len(domain.unreadable)}.")
        if lacking := sorted(classes - domain.class_counts.keys()):
            notes.append(f"{dataset}/{name} has no image of: {some(lacking)}.")
        if name not in targets:
            continue
        if domain.shared:
            notes.append(f"{dataset}/{name}: images that a source also holds: {domain.shared}.")
        if domain.shared_groups:
            notes.append(f"{dataset}/{name}: groups that a source also holds: {domain.shared_groups}.")
        seen = classes_of({other: own for other, own in domains.items() if other != name})
        if unseen := sorted(domain.class_counts.keys() - seen):
            count = sum(domain.class_counts[label] for label in unseen)
            notes.append(f"{dataset}/{name}: no source has {some(unseen)}; {count} images count as wrong.")
    return notes
