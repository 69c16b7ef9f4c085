"""Text files as Excel and Notepad save them."""

from orchestrator.storage import Location


def read_text(path: Location) -> str:
    """UTF-8 or UTF-16 with a byte-order mark, else UTF-8, else Windows' Western encoding."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
