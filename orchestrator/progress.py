"""A progress bar in a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from orchestrator.console import console, say

Report = Callable[[float | None, str], None]  # the share done if it is known, and a short text

FIRST_LINE_AFTER_S = 3
LONGEST_LINE_GAP_S = 60


@contextmanager
def progress(title: str) -> Iterator[Report]:
    if console.is_terminal:
        detail = TextColumn("{task.description}", markup=False)
        columns = TextColumn(title, markup=False), BarColumn(20), TaskProgressColumn(), detail
        with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task("", total=1)
            yield lambda share, text: bar.update(task, completed=share, description=text)
        return

    started = time.monotonic()
    due = started + FIRST_LINE_AFTER_S
    shown: float | None = -1.0

    def line(share: float | None, text: str) -> None:
        nonlocal due, shown
        if (now := time.monotonic()) >= due and (share is None or share != shown):
            say(f"{title}: {text}" if share is None else f"{title}: {share:.0%}, {text}")
            # Often at first, to show that it runs; then seldom, since a grid may take days.
            due, shown = now + min(now - started, LONGEST_LINE_GAP_S), share

    yield line
