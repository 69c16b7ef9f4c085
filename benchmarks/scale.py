"""How time and memory follow the number of images and of trials."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from huggingface_hub.constants import HF_HOME
from PIL import Image

from benchmarks.data import domains_of, subset
from benchmarks.measure import CHECKOUT, measure, overrides, print_table, ssel

SSEL = [sys.executable, "-m", "orchestrator"]
CGROUP_VARIABLE = "SSEL_BENCHMARK_CGROUP"  # a memory cgroup that this user may join, with its limit set


def write_images(folder: Path, count: int, side: int) -> Path:
    rng = np.random.default_rng(count)
    for number in range(count):
        path = folder / f"domain{number % 4}" / f"class{number % 7}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((side, side)).save(path)
    return folder


def _with_empty_caches(scratch: Path) -> dict[str, str]:
    """All but that of the weights, whose download is not to be timed."""
    return os.environ | {"XDG_CACHE_HOME": str(scratch / "cache"), "HF_HOME": HF_HOME}


def _start(*arguments: object, environment: Mapping[str, str] | None = None) -> psutil.Popen:
    command = [*SSEL, *map(str, arguments)]
    return psutil.Popen(command, cwd=CHECKOUT, stdout=subprocess.DEVNULL, env=environment)


def _seconds_until(condition: Callable[[], object], process: psutil.Popen) -> float:
    while not condition():
        if process.poll() is not None:
            raise RuntimeError(f"{process.args} ended with status {process.returncode}.")
        time.sleep(0.05)
    return time.time() - process.create_time()


def preparing(data: Path, scratch: Path) -> None:
    rows = []
    for count in (10_000, 100_000):
        folder = write_images(scratch / str(count), count, 64)
        settings = overrides({"encoder": "small_cnn", "shard_cache": scratch / "shards"})
        run = measure([*SSEL, "data", "prepare", folder, *settings])
        rows.append({"images": count, "seconds": run.seconds, "peak GiB": run.peak_gib})
        print(run.output, file=sys.stderr)
    print_table("Preparing", rows)


def first_step(data: Path, scratch: Path) -> None:
    settings = {"datasets": data, "targets": domains_of(data)[0], "seeds": 1, "ssel.heads": 2}
    settings |= {"train.steps_per_epoch": 1, "train.epochs": 2}
    rows: list[dict[str, Any]] = []
    for name, changes in {
        "fills the caches": {},
        "one trial": {},
        "a grid": {"targets": "all", "seeds": 10},
    }.items():
        out = scratch / name
        process = _start(
            "run",
            "full_grid",
            *overrides(settings | changes),
            "--out",
            out,
            environment=_with_empty_caches(scratch),
        )
        _seconds_until(lambda: any(out.glob("trials/*/trial.json")), process)  # noqa: B023
        first = min(
            json.loads(path.read_bytes())["runtime"]["first_step_at"]
            for path in out.glob("trials/*/trial.json")
        )
        rows.append({"command": name, "seconds to the first step": first - process.create_time()})
        process.terminate()
        process.wait()
    print_table("Start-up", rows)


def larger_than_memory(data: Path, scratch: Path) -> None:
    """Without a cgroup it still shows the memory taken, but nothing enforces a cap."""
    count, side, cgroup = 16_000, 320, os.environ.get(CGROUP_VARIABLE)
    settings = {"datasets": write_images(scratch / "data", count, side), "targets": "domain0", "seeds": 1}
    settings |= {"encoder": "small_cnn", "train.image_size": 64, "ssel.heads": 2, "train.epochs": 1}
    settings |= {"train.augment.crop": 0.04, "wandb": False}  # such small crops need all 320 px
    joined = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup] if cgroup else []
    command = [*joined, *SSEL, "run", "full_grid", *overrides(settings), "--out", scratch / "out"]
    run = measure(command, _with_empty_caches(scratch))
    limits = [Path(cgroup, name) for name in ("memory.max", "memory.limit_in_bytes")] if cgroup else []
    row = {
        "decoded GiB": count * 3 * side**2 / 2**30,
        "cap GiB": next((int(file.read_text()) / 2**30 for file in limits if file.exists()), "none"),
        "peak GiB": run.peak_gib,
        "seconds": run.seconds,
    }
    print_table("Larger than memory", [row])


def many_trials(data: Path, scratch: Path) -> None:
    trials, out = 5000, scratch / "out"
    settings = {
        "datasets": subset(data, scratch / "data", per_class=2),
        "encoder": "small_cnn",
        "wandb": False,
    }
    settings |= {"train.image_size": 8, "train.batch_size": 2, "train.epochs": 1, "train.steps_per_epoch": 1}
    settings |= {"seeds": trials // 20, "search.ssel.heads": [1, 2, 3, 4, 5]}
    process, rows = _start("run", "full_grid", *overrides(settings), "--out", out), []

    def reach(count: int) -> float:
        return _seconds_until(lambda: time.sleep(0.5) or _started(out) >= count, process)  # type: ignore[func-returns-value]

    done, before = 10, reach(10)
    for count in (1000, 2000, 3000, 4000, trials - 50):
        now = reach(count)
        memory = process.memory_info().rss / 2**30
        rows.append(
            {"trials": count, "ms for each": 1000 * (now - before) / (count - done), "driver's GiB": memory}
        )
        done, before = count, now
    process.wait()
    print_table("Many trials", rows)
    again, status = ssel("run", settings, "--out", out), measure([*SSEL, "status", out])
    print(f"\nThe same command again: {again.seconds:.1f} s. Its status: {status.seconds:.1f} s.")


def _started(out: Path) -> int:
    return len(os.listdir(out / "trials")) if (out / "trials").exists() else 0  # noqa: PTH208
