"""Runs the benchmarks and prints their tables as Markdown. Nothing else should run meanwhile."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.accuracy import accuracy
from benchmarks.methods import methods
from benchmarks.predict import predict
from benchmarks.presets import presets
from benchmarks.pruning import pruning
from benchmarks.report import report
from benchmarks.runs import frozen, grid, overhead, throughput
from benchmarks.scale import first_step, larger_than_memory, many_trials, preparing
from benchmarks.step import step
from benchmarks.untuned import untuned

BENCHMARKS: dict[str, Callable[[Path, Path], None]] = {
    "step": lambda data, scratch: step(data),
    "throughput": throughput,
    "grid": grid,
    "presets": presets,
    "overhead": overhead,
    "frozen": frozen,
    "predict": predict,
    "pruning": pruning,
    "accuracy": accuracy,
    "methods": lambda data, scratch: methods(),
    "first_step": first_step,
    "preparing": preparing,
    "larger_than_memory": larger_than_memory,
    "many_trials": many_trials,
    "report": report,
    "untuned": lambda data, scratch: untuned(data, scratch, options.photos and options.photos.resolve()),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("pacs", type=Path, help="the folder that holds PACS's four domains")
parser.add_argument("--photos", type=Path, help="a dataset of mixed image sizes, such as Office-Caltech")
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
options: argparse.Namespace = parser.parse_args()
if not options.pacs.is_dir():
    parser.error(f"there is no folder {options.pacs}")
for name in options.only:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        BENCHMARKS[name](options.pacs.resolve(), Path(folder))
