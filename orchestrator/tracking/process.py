"""Runs the W&B mirror beside the driver, in a process of its own, so that no outage can hold up a run."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.console import say
from orchestrator.state.grid import BracketState, Grid
from orchestrator.storage import node_cache

LAST_UPLOADS_S = 60


def wandb_parent(grid: Grid) -> Path:
    """W&B keeps its files in a folder `wandb` below this, and needs a real disk for them."""
    return grid.folder.path if isinstance(grid.folder.path, Path) else node_cache() / "runs" / grid.run.uid


@contextmanager
def mirroring(grid: Grid, *, enabled: bool) -> Iterator[Callable[[Iterable[BracketState]], None]]:
    """Yields a function that tells the mirror which brackets have changed."""
    if not enabled or os.environ.get("WANDB_MODE") == "disabled":
        yield lambda states: None
        return
    log_path = wandb_parent(grid) / "wandb" / "mirror.log"
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("w") as log:
        # The mirror follows the records until its input closes, which also happens if the driver is killed.
        mirror = subprocess.Popen(
            [sys.executable, "-m", "orchestrator.tracking.mirror", str(grid.folder.path)],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    # Ray's workers run at 15, and the mirror must not take their cores.
    os.setpriority(os.PRIO_PROCESS, mirror.pid, 19)
    assert mirror.stdin
    pipe, numbers = mirror.stdin.fileno(), {state: number for number, state in enumerate(grid.brackets)}
    os.set_blocking(pipe, False)

    def tell(states: Iterable[BracketState]) -> None:
        # The mirror's last pass makes up for a number that it did not get.
        with suppress(OSError):
            for state in states:
                os.write(pipe, b"%d\n" % numbers[state])

    with mirror:
        try:
            yield tell
            outcome = ""
            with suppress(subprocess.TimeoutExpired):
                outcome = mirror.communicate(timeout=LAST_UPLOADS_S)[0].strip()
            say(outcome or f"W&B lacks some trials; see {log_path}. `ssel sync` uploads them.")
        finally:
            # What it has not marked as mirrored is mirrored by the next command.
            if mirror.poll() is None:
                os.killpg(mirror.pid, signal.SIGKILL)
