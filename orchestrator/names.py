"""When two spellings name the same domain or class."""

import re
import unicodedata


def name_key(name: str) -> str:
    """Case, spaces, underscores and the way an accent is encoded make no new name."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFC", name).casefold()) or name
