"""How many threads and what share of a GPU each worker gets, and how many trials run at once."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch

from orchestrator.cluster.nodes import NodeKind, cluster_nodes, node_count
from orchestrator.planning.grid_config import GridConfig
from orchestrator.planning.plan import Plan
from orchestrator.wording import counted
from ssel.errors import InputError
from ssel.hardware import Hardware
from ssel.memory import host_bytes
from ssel.residency import RESIDENT_SHARE

SERIAL_SHARE = 0.1  # of a CPU step, which more threads do not shorten
THREADS_BESIDE_A_GPU = 2
TEAM_BYTES = 2**30  # on the head, for each trial of several workers: its actor and Train's controller
REHEARSAL_VARIABLE = "SSEL_LOGICAL_GPUS"

MOST_TRIALS_PER_GPU = 4  # processes take turns on a card, so sharing only fills the gaps between kernels
GPU_CONTEXT_BYTES = 2**30  # what CUDA holds for a process outside PyTorch's allocator
GPU_HEADROOM = 1.25


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int  # per worker
    gpus: float  # per worker
    slots: int  # trials at once
    compiles: bool = False

    @property
    def uses_cuda(self) -> bool:
        """A rehearsal, on nodes that only declare GPUs, is placed as usual and trains on their CPUs."""
        return self.gpus > 0 and os.environ.get(REHEARSAL_VARIABLE) != "1"

    def hardware(self, precision: str) -> Hardware:
        """Sets up the calling process as one of this placement's workers."""
        torch.set_num_threads(self.threads)
        if self.uses_cuda and not torch.cuda.is_available():
            raise InputError(
                "A node declares a GPU that PyTorch cannot use. Check its driver, or set gpus=0."
            )
        return Hardware.detect("cuda" if self.uses_cuda else "cpu", precision, compiles=self.compiles)

    def __str__(self) -> str:
        device = counted(self.threads, "CPU thread") + f" and {self.gpus:g} GPU" * bool(self.gpus)
        each = device if self.workers == 1 else f"{self.workers} workers with {device}"
        return f"Up to {counted(self.slots, 'trial')} at once, each on {each}."


def place(
    grid: GridConfig, nodes: list[NodeKind], long_trials: int, bytes_each: Callable[[], int]
) -> Placement:
    """`long_trials` is how many trials of the whole experiment run to the end.

    It does not depend on what is left to do, so a resumed trial keeps its threads and thereby its numbers.
    """
    gpus = float(any(node.gpus for node in nodes)) if grid.gpus == "auto" else grid.gpus

    def with_threads(threads: int) -> Placement:
        fitting = 0
        for node in nodes:
            room = node.cpus // threads
            if gpus:
                room = min(room, node.gpus * int(1 / gpus))
            elif node.memory:
                room = min(room, max(int(node.memory // bytes_each()), grid.workers))
            fitting += node.count * room
        return Placement(grid.workers, threads, gpus, fitting // grid.workers, grid.compile)

    def duration(option: Placement) -> float:
        speed_up = 1 if gpus else 1 / (SERIAL_SHARE + (1 - SERIAL_SHARE) / option.threads)
        return math.ceil(long_trials / option.slots) / speed_up

    most = THREADS_BESIDE_A_GPU if gpus else max(node.cpus for node in nodes)
    choices = range(most, 0, -1) if grid.cpus == "auto" else [grid.cpus]
    if options := [option for option in map(with_threads, choices) if option.slots]:
        return min(options, key=duration)
    cpus, have_gpus = (sum(getattr(node, key) * node.count for node in nodes) for key in ("cpus", "gpus"))
    raise InputError(
        f"No trial fits: workers={grid.workers}, cpus={grid.cpus} and gpus={grid.gpus} for each worker, "
        f"but the cluster can offer {cpus} CPUs and {have_gpus} GPUs."
    )


def place_plan(plan: Plan, gpus: float | None = None) -> Placement:
    grid = plan.experiment.grid if gpus is None else replace(plan.experiment.grid, gpus=gpus)
    placement = place(grid, cluster_nodes(), plan.long_trials, cache(lambda: worker_bytes(plan)))
    if placement.workers > 1 and node_count() > 1:
        from ray._common.utils import get_system_memory  # it knows a container's limit

        return replace(placement, slots=min(placement.slots, max(get_system_memory() // 2 // TEAM_BYTES, 1)))
    return placement


def worker_bytes(plan: Plan) -> int:
    workers = plan.experiment.grid.workers
    return max(
        host_bytes(recipe, key.images // workers) for key, (recipe, _) in plan.heaviest_workloads().items()
    )


def gpu_share(step_bytes: int, data_bytes: int, card_bytes: int, trials_per_card: float) -> float:
    """The share of a card that one trial needs, by its measured memory; no smaller than the grid can use."""
    resident_bytes = data_bytes if data_bytes <= RESIDENT_SHARE * card_bytes else 0
    fitting = int(card_bytes // (GPU_HEADROOM * step_bytes + GPU_CONTEXT_BYTES + resident_bytes))
    sharing = max(1, min(fitting, math.ceil(trials_per_card), MOST_TRIALS_PER_GPU))
    # Rounded down, or three thirds would not fit in Ray's fixed point.
    return math.floor(1000 / sharing) / 1000
