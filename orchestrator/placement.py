"""How many threads and what share of a GPU each worker gets, and how many trials run at once."""

import math
from dataclasses import dataclass, replace

import torch

from orchestrator.experiment import GridConfig
from orchestrator.plan import Plan
from ssel.errors import InputError
from ssel.hardware import Hardware
from ssel.memory import host_bytes
from ssel.residency import RESIDENT_SHARE

SERIAL_SHARE = 0.1  # of a CPU step, which more threads do not shorten
THREADS_BESIDE_A_GPU = 2
UNLIMITED_NODES = 1000

MOST_TRIALS_PER_GPU = 4  # processes take turns on a card, so sharing only fills the gaps between kernels
GPU_CONTEXT_BYTES = 2**30  # what CUDA holds for a process outside PyTorch's allocator
GPU_HEADROOM = 1.25


@dataclass(frozen=True)
class NodeKind:
    cpus: int
    gpus: int
    memory: float  # bytes; 0 if unknown, as for a node that is not launched yet
    count: int


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int  # per worker
    gpus: float  # per worker
    slots: int  # trials at once

    def hardware(self, precision: str) -> Hardware:
        """Sets up the calling process as one of this placement's workers."""
        torch.set_num_threads(self.threads)
        return Hardware.detect("cuda" if self.gpus else "cpu", precision)

    def __str__(self) -> str:
        device = f"{self.threads} CPU thread{'s' * (self.threads > 1)}" + f" and {self.gpus:g} GPU" * bool(
            self.gpus
        )
        each = device if self.workers == 1 else f"{self.workers} workers with {device}"
        return f"Up to {self.slots} trial{'s' * (self.slots > 1)} at once, each on {each}."


def cluster_nodes() -> list[NodeKind]:
    """The nodes that the autoscaler may launch, or else those that exist."""
    import ray

    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    kinds = [(dict(g.resources), UNLIMITED_NODES if g.max_count < 0 else g.max_count) for g in groups]
    if not any(resources.get("CPU") and count for resources, count in kinds):
        kinds = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    return [
        NodeKind(int(r.get("CPU", 0)), int(r.get("GPU", 0)), r.get("memory", 0), n) for r, n in kinds if n
    ]


def place(grid: GridConfig, nodes: list[NodeKind], long_trials: int, bytes_each: int) -> Placement:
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
                room = min(room, max(int(node.memory // bytes_each), grid.workers))
            fitting += node.count * room
        return Placement(grid.workers, threads, gpus, fitting // grid.workers)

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
    return place(grid, cluster_nodes(), plan.long_trials, worker_bytes(plan))


def worker_bytes(plan: Plan) -> int:
    workers, workloads = plan.experiment.grid.workers, plan.workloads().values()
    return max(
        host_bytes(recipe, recipe.train.step_images(sources) // workers) for recipe, sources in workloads
    )


def gpu_share(step_bytes: int, data_bytes: int, card_bytes: int, trials_per_card: float) -> float:
    """The share of a card that one trial needs, by its measured memory; no smaller than the grid can use."""
    resident_bytes = data_bytes if data_bytes <= RESIDENT_SHARE * card_bytes else 0
    fitting = int(card_bytes // (GPU_HEADROOM * step_bytes + GPU_CONTEXT_BYTES + resident_bytes))
    sharing = max(1, min(fitting, math.ceil(trials_per_card), MOST_TRIALS_PER_GPU))
    return (
        math.floor(1000 / sharing) / 1000
    )  # rounded down, or three thirds would not fit in Ray's fixed point
