"""The one way to the user's terminal or log."""

from rich.cells import cell_len
from rich.console import Console

# No markup, so that a class called [red] stays text; no wrapping, so that paths can be copied.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str = "") -> None:
    # File names need not be valid UTF-8, nor need the terminal be.
    console.print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def aligned(header: list[str], body: list[list[str]]) -> list[str]:
    # Never cut to the terminal's width: a number with its end missing is worse than a wrapped line.
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]

    def line(cells: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        return "   ".join([cells[0] + gaps[0], *map(str.__add__, gaps[1:], cells[1:])])

    return [line(header), line(["-" * width for width in widths]), *map(line, body)]
