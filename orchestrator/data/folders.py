"""`<domain>/<class>/<image>`, with the wrapper and split folders that real copies have."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from orchestrator.data.listing import Tree, files_of
from orchestrator.data.manifest import ImageFile, Manifest, manifest_of, require_distinct
from orchestrator.data.names import FULL, SPLITS, Split, in_order, is_image_name, name_key
from orchestrator.storage import Location, location
from orchestrator.wording import some
from ssel.errors import InputError

EXPECTED = "Expected <domain>/<class>/<image>, with at least 2 domains"
NOT_IMAGES = {".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini", ".yaml"}  # and so not worth a note


class LayoutError(InputError):
    """The folders do not say which domain and class an image has."""


class Folder:
    def __init__(self, tree: Tree, path: str = "") -> None:
        self.tree, self.path, self.name = tree, path, PurePosixPath(path).name
        self.loose = [path + name for name in sorted(tree) if tree[name] is None and is_image_name(name)]
        below = (Folder(own, f"{path}{name}/") for name in in_order(tree) if (own := tree[name]) is not None)
        self.inner: list[Folder] = [folder for folder in below if folder.loose or folder.inner]

    @property
    def images(self) -> list[str]:
        return self.loose + [path for folder in self.inner for path in folder.images]

    @property
    def holds_classes(self) -> bool:
        return any(folder.loose for folder in self.inner)

    @property
    def holds_splits(self) -> bool:
        return all(name_key(folder.name) in SPLITS for folder in self.inner)


def read_folders(root: Location, tree: Tree) -> Manifest:
    top = Folder(tree)
    if not (top.loose or top.inner):
        raise LayoutError(f"{root} holds no JPEG, PNG, TIFF or other image file. {EXPECTED}.")
    # Archives unpack into a wrapper, such as PACS/kfold.
    while len(top.inner) == 1 and top.inner[0].inner and not top.inner[0].holds_classes:
        top = top.inner[0]

    parts: dict[str, list[tuple[str, Folder]]] = defaultdict(list)  # by domain: split, and class folders
    if top.holds_splits and not any(folder.holds_classes or folder.loose for folder in top.inner):
        for split in top.inner:
            for folder in split.inner:
                parts[folder.name].append((name_key(split.name), folder))
    else:
        require_distinct((folder.name for folder in top.inner), root)
        for folder in top.inner:
            parts[folder.name] = _parts(_unwrapped(folder, top), root)
    if len(parts) < 2:
        raise LayoutError(f"{root} holds one domain only, as in {top.images[0]}. {EXPECTED}.")
    domains = {name: _read_domain(own, root) for name, own in parts.items()}
    return manifest_of(domains, skipped_files(top.tree) + _nested_classes(parts))


def read_one_domain(root: Location, top: Folder) -> list[ImageFile]:
    return _read_domain(_parts(_unwrapped(top, top), root), root)


def _unwrapped(domain: Folder, top: Folder) -> Folder:
    """As in amazon/images/<class>. A lone folder that other domains have as a class is that class."""
    classes = {name_key(own.name) for other in top.inner if len(other.inner) > 1 for own in other.inner}
    while len(domain.inner) == 1 and not domain.loose and not domain.holds_classes:
        if domain.holds_splits or name_key(domain.inner[0].name) in classes:
            break
        domain = domain.inner[0]
    return domain


def _parts(domain: Folder, root: Location) -> list[tuple[str, Folder]]:
    _refuse_loose(domain, root)
    if domain.holds_splits:
        return [(name_key(folder.name), folder) for folder in domain.inner]
    if splits := [own.name for own in domain.inner if name_key(own.name) in SPLITS and not own.loose]:
        # A class may be called train, but then its folder holds images.
        others = [own.name for own in domain.inner if own.name not in splits]
        if len(splits) > 1 or len(others) == 1:
            raise LayoutError(f"{root / domain.path} holds {some(others)} beside the splits {some(splits)}.")
    return [("", domain)]


def _refuse_loose(folder: Folder, root: Location) -> None:
    if folder.loose:
        raise LayoutError(f"{root} holds {folder.loose[0]}. {EXPECTED}.")


def _read_domain(parts: list[tuple[str, Folder]], root: Location) -> list[ImageFile]:
    by_split: dict[str, list[ImageFile]] = defaultdict(list)
    for split, folder in parts:
        _refuse_loose(folder, root)
        flags = int(SPLITS.get(split, 0))
        for inner in folder.inner:
            by_split[split] += [ImageFile(f"{root}/{path}", inner.name, flags) for path in inner.images]
    full = by_split.pop(FULL, [])
    images = [image for own in by_split.values() for image in own]
    for_training = [image for image in images if image.splits != Split.TEST]
    if not full or (for_training and len(full) in (len(for_training), len(images))):
        return images
    by_name = {(image.label, image.path.rpartition("/")[2]): image for image in reversed(images)}

    def is_repeated(image: ImageFile) -> bool:
        other = by_name.get((image.label, image.path.rpartition("/")[2]))
        return other is not None and location(other.path).read_bytes() == location(image.path).read_bytes()

    return images + [image for image in full if not is_repeated(image)]


def _nested_classes(parts: dict[str, list[tuple[str, Folder]]]) -> list[str]:
    classes = [inner for own in parts.values() for _, folder in own for inner in folder.inner]
    shapes = {tuple(name_key(own.name) for own in folder.inner) for folder in classes}
    if len(shapes) > 1 or len(classes[0].inner) < 2:
        return []
    names = some(in_order({folder.name for folder in classes}))
    return [
        f"The classes are {names}. Each holds the same subfolders, so check that those are not the classes."
    ]


def skipped_files(tree: Tree) -> list[str]:
    names = (PurePosixPath(name) for name in files_of(tree) if not is_image_name(name))
    suffixes = Counter(
        name.suffix.lower() or "without a suffix" for name in names if name.suffix or len(name.parts) > 2
    )
    kinds = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common() if suffix not in NOT_IMAGES]
    return [f"Files of other kinds are not read: {some(kinds)}."] if kinds else []
