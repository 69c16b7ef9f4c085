"""Users' names and counts, made fit for a message, a page, a file name or a W&B key."""

import hashlib
import re
from collections.abc import Iterable

LONGEST_SLUG = 40


def printable(text: object) -> str:
    """Control characters, and bytes of a file name that are not UTF-8, become escapes."""
    unfit = "[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]"
    return re.sub(unfit, lambda found: ascii(found[0])[1:-1], str(text))


def shortened(text: str, most: int = 32) -> str:
    """Keeps both ends, since the rows of an ablation differ at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def slug(name: str) -> str:
    """Different names give different slugs, also on a disk that ignores case."""
    plain = re.sub(r"[^a-z0-9_]+", "_", name.lower())[:LONGEST_SLUG]
    digest = hashlib.sha256(printable(name).encode()).hexdigest()[:6]
    return plain if plain == name else f"{plain.strip('_')}_{digest}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Iterable[str], most: int = 10) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
