"""The one way to the user's terminal or log."""

from rich.console import Console

# No markup, so that a class called [red] stays text; no wrapping, so that paths can be copied.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str = "") -> None:
    # File names need not be valid UTF-8, nor need the terminal be.
    console.print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))
