"""Runs a command and measures its wall time and peak memory."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

CHECKOUT = Path(__file__).parents[1]
SAMPLE_EVERY_S = 0.5


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gib: float  # of the command and its children together, without mapped files such as libraries
    own_peak_gib: float  # of the command's own process, everything included
    output: str

    @property
    def answer(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def measure(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Measured:
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile("w+") as errors:
        started, peak, own_peak = time.monotonic(), 0, 0
        process = psutil.Popen([*map(str, command)], stdout=log, stderr=errors, env=environment, cwd=CHECKOUT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired, subprocess.TimeoutExpired):
                memories = [own.memory_info() for own in (process, *process.children(recursive=True))]
                peak = max(peak, sum(memory.rss - getattr(memory, "shared", 0) for memory in memories))
                own_peak = max(own_peak, memories[0].rss)
                process.wait(SAMPLE_EVERY_S)
        seconds = time.monotonic() - started
        log.seek(0), errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{log.read()}{errors.read()}")
        return Measured(seconds, peak / 2**30, own_peak / 2**30, log.read())


def overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]


def ssel(command: str, settings: Mapping[str, Any], *options: object, preset: str = "full_grid") -> Measured:
    return measure([sys.executable, "-m", "orchestrator", command, preset, *overrides(settings), *options])


def baseline(
    data: Path, target: str, environment: Mapping[str, str] | None = None, **options: Any
) -> Measured:
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in options.items()
    ]
    return measure(
        [sys.executable, CHECKOUT / "benchmarks" / "baseline.py", data, target, *flags], environment
    )


def steady(rates: Sequence[float]) -> float:
    """Both sides leave out the first epoch, which warms up allocators and kernels."""
    return median(rates[1:])


def trial_rate(out: Path) -> float:
    (record,) = (json.loads(path.read_text()) for path in out.glob("trials/*/trial.json"))
    epoch_images = record["images"] / len(record["train_seconds"])
    return steady([epoch_images / seconds for seconds in record["train_seconds"]])


def print_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    def cell(value: Any) -> str:
        return (
            f"{value:,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2}f}"
            if isinstance(value, float)
            else str(value)
        )

    lines = [
        list(rows[0]),
        ["---"] * len(rows[0]),
        *([cell(value) for value in row.values()] for row in rows),
    ]
    print(f"\n## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
