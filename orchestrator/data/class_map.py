"""One class index for all domains, by name."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from orchestrator.data.manifest import Manifest
from orchestrator.data.names import in_order, name_key
from orchestrator.wording import some
from ssel.errors import InputError, require, unknown

MOST_SHOWN = 30

Rule = tuple[str | None, str, str]  # a domain or None for all, a class's name there, and its common name


def rules_of(class_map: Mapping[str, Any]) -> list[Rule]:
    rules: dict[tuple[str, str], Rule] = {}
    for rule in _rules(class_map, None):
        domain, own, common = rule
        other = rules.setdefault((name_key(domain or ""), name_key(own)), rule)[2]
        if name_key(other) != name_key(common):
            raise InputError(f"class_map makes {own} both {other} and {common}.")
    # A domain's own rules go last, and so win.
    return sorted(rules.values(), key=lambda rule: rule[0] is not None)


def _rules(section: Mapping[Any, Any], domain: str | None) -> Iterator[Rule]:
    for key, value in section.items():
        key = str(key).strip()
        if isinstance(value, Mapping) and domain is None:
            yield from _rules(value, key)
            continue
        names = value if isinstance(value, list | tuple) else [value]
        are_names = all(isinstance(name, str | int) and str(name).strip() for name in names)
        require(are_names, f"class_map: {key}", value, "a class's common name, or a list of its other names")
        for name in (str(name).strip() for name in names):
            yield (domain, name, key) if names is value else (domain, key, name)


def matches(
    rule: Rule, manifest: Manifest, classes: Mapping[str, Mapping[str, str]]
) -> list[tuple[str, str]]:
    domain, own, _ = rule
    domains = [name for name in manifest.domains if domain is None or name_key(name) == name_key(domain)]
    return [(name, classes[name][name_key(own)]) for name in domains if name_key(own) in classes[name]]


def apply_rules(manifest: Manifest, rules: list[Rule]) -> tuple[Manifest, set[Rule]]:
    """Also the rules that met a class."""
    classes = {name: {name_key(own): own for own in manifest.classes(name)} for name in manifest.domains}
    found = {rule: matches(rule, manifest, classes) for rule in rules}
    names = {pair: rule[2] for rule, pairs in found.items() for pair in pairs}
    return manifest.renamed(names), {rule for rule, pairs in found.items() if pairs}


def refuse_unused(rule: Rule, manifests: list[Manifest]) -> InputError:
    domain, own, _ = rule
    domains = [(name, manifest) for manifest in manifests for name in manifest.domains]
    meant = [
        (name, manifest) for name, manifest in domains if domain is None or name_key(name) == name_key(domain)
    ]
    if domain and not meant:
        return unknown("domain in class_map", domain, [name for name, _ in domains])
    return unknown("class in class_map", own, {c for name, manifest in meant for c in manifest.classes(name)})


def check_classes(name: str, manifest: Manifest) -> None:
    classes = {domain: manifest.classes(domain) for domain in manifest.domains}
    holders = Counter(label for labels in classes.values() for label in labels)
    if len(holders) < 2:
        raise InputError(f"{name} holds one class only: {', '.join(holders)}.")
    unmatched = {domain: in_order(c for c in labels if holders[c] == 1) for domain, labels in classes.items()}
    linked = set(next(iter(classes.values())))
    for _ in classes:
        linked.update(*(labels for labels in classes.values() if labels & linked))
    is_refused = any(2 * len(unmatched[domain]) > len(labels) for domain, labels in classes.items())
    if not is_refused and len(linked) < len(holders):
        # Some domains agree with each other, and with none of the rest.
        is_refused, unmatched = (
            True,
            {domain: in_order(labels - linked) for domain, labels in classes.items()},
        )
    if is_refused:
        unmatched = {domain: labels for domain, labels in unmatched.items() if labels}
        template = {domain: {own: own for own in labels[:MOST_SHOWN]} for domain, labels in unmatched.items()}
        raise InputError(
            f"The domains of {name} name their classes differently: "
            + "; ".join(f"only {domain} has {some(labels)}" for domain, labels in unmatched.items())
            + ".\nAdd this to the experiment file, with each class's common name to the right of its colon:\n"
            + yaml.safe_dump({"class_map": template}, allow_unicode=True, default_flow_style=None).rstrip()
        )
