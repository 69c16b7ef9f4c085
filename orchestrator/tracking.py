"""Runs the W&B mirror beside the driver, in a process of its own, so that no outage can hold up a run."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.console import say
from orchestrator.records import RunFolder

LAST_UPLOADS_S = 60


@contextmanager
def mirroring(folder: RunFolder, *, enabled: bool) -> Iterator[None]:
    if not enabled or os.environ.get("WANDB_MODE") == "disabled":
        yield
        return
    log_path = folder.path / "wandb" / "mirror.log"
    log_path.parent.mkdir(exist_ok=True)
    with log_path.open("w") as log:
        # The mirror follows the records until its input closes, which also happens if the driver is killed.
        mirror = subprocess.Popen(
            [sys.executable, "-m", "orchestrator.mirror", str(folder.path)],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    with mirror:
        try:
            yield
            outcome = ""
            with suppress(subprocess.TimeoutExpired):
                outcome = mirror.communicate(timeout=LAST_UPLOADS_S)[0].strip()
            say(outcome or f"W&B lacks some trials; see {log_path}. `ssel sync` uploads them.")
        finally:
            # What it has not marked as mirrored is mirrored by the next command.
            if mirror.poll() is None:
                os.killpg(mirror.pid, signal.SIGKILL)
