"""When two spellings name the same domain, class or split."""

import re
import unicodedata
from collections.abc import Iterable
from enum import IntFlag


class Split(IntFlag):
    """An image may be in several: PACS's official test lists hold whole domains."""

    TRAIN = 1
    VALIDATION = 2
    TEST = 4


FULL = "full"  # in VLCS, training and validation together
SPLITS = {
    **dict.fromkeys(["train", "training", FULL], Split.TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "crossval", "dev"], Split.VALIDATION),
    **dict.fromkeys(["test", "testing"], Split.TEST),
}
IMAGE_SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|p[bgp]m)"
is_image_name = re.compile(rf"{IMAGE_SUFFIX}$", re.IGNORECASE).search


def name_key(name: str) -> str:
    """Case, spaces, underscores and the way an accent is encoded make no new name."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFC", name).casefold()) or name


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name_key(name), name))


def some(names: Iterable[str], most: int = 10) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
