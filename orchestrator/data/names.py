"""When two spellings name the same domain, class or split."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import IntFlag


class Split(IntFlag):
    """An image may be in several: PACS's official test lists hold whole domains."""

    TRAIN = 1
    VALIDATION = 2
    TEST = 4


FULL = "full"  # in VLCS, training and validation together
_SPLIT_WORDS = {
    Split.TRAIN: ("train", "training"),
    Split.VALIDATION: ("val", "valid", "validation", "crossval", "dev", "eval"),
    Split.TEST: ("test", "testing", "holdout"),
}
# By `name_key`, so that train_set is among them.
SPLITS = {FULL: Split.TRAIN} | {
    word + ending: split
    for split, words in _SPLIT_WORDS.items()
    for word in words
    for ending in ("", "set", "data")
}
IMAGE_SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|p[bgp]m)"
is_image_name = re.compile(rf"{IMAGE_SUFFIX}$", re.IGNORECASE).search


def name_key(name: str) -> str:
    """Case, spaces, underscores and the way an accent is encoded make no new name."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFC", name).casefold()) or name


def domains_and_splits(stems: Sequence[str]) -> list[tuple[str, str]]:
    """From file names such as sketch_train_kfold or train-sketch. Either part may be empty."""
    stems = [re.sub(r"(?i)(^|[\s_.-])(kfold|list|set)$", "", stem) for stem in stems]
    words = "|".join(SPLITS)
    ends = [re.fullmatch(rf"(?i)(?:(?P<domain>.*)[\s_.-])?(?P<split>{words})", stem) for stem in stems]
    starts = [re.fullmatch(rf"(?i)(?P<split>{words})[\s_.-](?P<domain>.+)", stem) for stem in stems]
    # Beside a plain `day`, `full_day` is a domain of its own.
    matches = starts if all(starts) and not all(ends) else ends
    return [
        (own["domain"] or "", own["split"].lower()) if own else (stem, "")
        for stem, own in zip(stems, matches, strict=True)
    ]


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name_key(name), name))
