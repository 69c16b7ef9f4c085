"""Reads the labelled images that `ssel evaluate` is given, under the model's names for their classes."""

from dataclasses import replace

from orchestrator.data.class_map import apply_rules
from orchestrator.data.config import DatasetConfig
from orchestrator.data.folders import Folder, LayoutError, read_one_domain, skipped_files
from orchestrator.data.listing import read_tree
from orchestrator.data.manifest import Manifest, manifest_of
from orchestrator.data.names import SPLITS, Split, in_order, name_key
from orchestrator.data.sources import read_source
from orchestrator.storage import Location, Remote
from orchestrator.wording import some
from ssel.errors import InputError
from ssel.model_card import ModelCard

EXPECTED = "Expected <class>/<image> or <domain>/<class>/<image>. Images without labels are for ssel predict."


def readings(root: Location) -> list[Manifest]:
    """The ways to read it, the likeliest first. Two levels of folders may be a dataset or a domain."""
    if isinstance(root, Remote):
        root.check_bucket()
    if not root.is_dir():
        return [_scored_part(read_source(root, DatasetConfig()))]
    top = Folder(read_tree(root))
    name = root.parent.name if name_key(root.name) in SPLITS else root.name
    readers = [
        lambda: manifest_of({name: read_one_domain(root, top)}, skipped_files(top.tree)),
        lambda: _scored_part(read_source(root, DatasetConfig())),
    ]
    found, problem = [], InputError(f"{root} holds {next(iter(top.images), 'no image')}. {EXPECTED}")
    for read in readers if top.holds_classes or top.holds_splits else reversed(readers):
        try:
            found += [manifest] if (manifest := read()).paths else []
        except InputError as error:
            problem = problem if isinstance(error, LayoutError) else error
        if found and top.holds_classes:
            break
    if not found:
        raise problem
    return found


def _scored_part(manifest: Manifest) -> Manifest:
    """As in a run, a table that names a domain's test split is scored on that."""
    domains = {
        name: [image for image in images if image.splits & Split.TEST] or images
        for name, images in manifest.domains.items()
    }
    return replace(manifest, domains=domains) if manifest.has_split_column else manifest


def with_model_classes(found: list[Manifest], card: ModelCard, root: Location) -> Manifest:
    """The first reading that has a class of the model."""
    for manifest in found:
        mapped = apply_rules(manifest, [(domain, own, common) for domain, own, common in card.class_map])[0]
        renamed, used = apply_rules(mapped, [(None, name, name) for name in card.classes])
        if used:
            return renamed
    labels = in_order(set().union(*map(found[0].classes, found[0].domains)))
    raise InputError(f"{root} has the classes {some(labels)}, and the model has {some(card.classes)}.")
