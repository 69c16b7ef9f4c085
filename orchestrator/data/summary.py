"""What a reader of the results should know about a dataset."""

from collections.abc import Mapping

from orchestrator.data.known import BENCHMARKS
from orchestrator.state.records import DomainRecord
from orchestrator.wording import some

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
    dataset: str, benchmark: str | None, domains: Domains, folds: Mapping[tuple[str, tuple[str, ...]], int]
) -> list[str]:
    """`folds` gives, for a target and its sources, how many of its images they hold too."""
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
    for (name, sources), shared in folds.items():
        domain, is_rest = domains[name], len(sources) == len(domains) - 1
        where = f"{dataset}/{name}" + ("" if is_rest else f" from {'+'.join(sources)}")
        if shared:
            notes.append(f"{where}: images that a source also holds: {shared}.")
        if domain.shared_groups:
            holder = "a source" if is_rest else "another domain"
            notes.append(f"{where}: groups that {holder} also holds: {domain.shared_groups}.")
        if unseen := sorted(domain.class_counts.keys() - classes_of({own: domains[own] for own in sources})):
            count = sum(domain.class_counts[label] for label in unseen)
            notes.append(f"{where}: no source has {some(unseen)}; {count} images count as wrong.")
    return notes
