"""Times the plan's workloads where trials will run, on a sample of the real images."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import ray

from orchestrator.cluster.nodes import cluster_nodes
from orchestrator.planning.plan import DatasetPlan, Plan, Workload
from orchestrator.storage import location
from orchestrator.training.placement import Placement, gpu_share, place_plan
from ssel.domain import Domain
from ssel.errors import InputError
from ssel.images import try_decode
from ssel.recipe import Recipe
from ssel.store import ImageStore
from ssel.timing import Timing, time_recipe

SAMPLE_IMAGES = 48
MOST_PROBES = 16
FEATURE_BYTES = 4 * 2048  # per image, for all but the very widest encoders


@dataclass(frozen=True)
class Sample:
    images: list[np.ndarray]
    decode_s: float  # per image

    @property
    def image_bytes(self) -> float:
        return float(np.mean([image.nbytes for image in self.images]))


@lru_cache(maxsize=8)
def take_sample(part: DatasetPlan, side: int) -> Sample:
    files, images, seconds = part.dataset.manifest.paths, [], []
    for path in files[:: math.ceil(len(files) / SAMPLE_IMAGES)]:
        started = time.perf_counter()
        # A run names unreadable files; a sample does without them.
        with suppress(OSError):
            if not isinstance(image := try_decode(location(path).read_bytes(), side), str):
                images.append(image)
                seconds.append(time.perf_counter() - started)
    if not images:
        raise InputError(f"None of a sample of the images can be read, such as {files[0]}.")
    # The first image of a format also loads its decoder.
    return Sample(images, float(np.mean(sorted(seconds)[: max(len(seconds) - 2, 1)])))


def time_workloads(
    plan: Plan,
    workloads: Mapping[Workload, tuple[Recipe, DatasetPlan]],
    placement: Placement,
    at_once: int,
    budget_s: float,
) -> dict[Workload, Timing]:
    """`at_once` copies run side by side, since trials slow each other down."""
    # A process for each call, so that none keeps its memory afterwards.
    task = ray.remote(num_cpus=placement.threads, num_gpus=placement.gpus, max_calls=1, max_retries=10)(_time)
    timings = {}
    for key, (recipe, part) in workloads.items():
        images = take_sample(part, recipe.kept_side).images
        own = recipe.with_train(batch_size=recipe.train.batch_size // placement.workers)
        arguments = own, images, part.source_count, placement, plan.experiment.grid.precision, budget_s
        try:
            results = ray.get([task.remote(*arguments) for _ in range(min(at_once, MOST_PROBES))])
        except ray.exceptions.RayError as error:
            reason = str(getattr(error, "cause", error)).strip().partition("\n")[0]
            raise InputError(
                f"A trial step of {recipe.encoder} on {key.images} images failed: {reason}"
            ) from error
        timings[key] = sorted(results, key=lambda timing: timing.step_s)[len(results) // 2]
    return timings


def _time(
    recipe: Recipe,
    images: list[np.ndarray],
    sources: int,
    placement: Placement,
    precision: str,
    budget_s: float,
) -> Timing:
    store, count = ImageStore.of(images), max(len(images) // sources, 10)
    domains = {}
    for number in range(min(sources, recipe.train.domains_per_step)):
        keys = np.arange(number * count, (number + 1) * count)
        domains[str(number)] = Domain(store, keys % len(images), keys % 2, keys.astype(np.uint64))
    return time_recipe(recipe, domains, placement.hardware(precision), budget_s)


def share_gpus(plan: Plan, placement: Placement) -> Placement:
    """With `gpus: auto`, several trials share a card if there are more trials than cards and they fit."""
    cards = sum(node.gpus * node.count for node in cluster_nodes())
    is_open = plan.experiment.grid.gpus == "auto" and placement.gpus and placement.workers == 1
    if not is_open or plan.long_trials <= cards:
        return placement
    timings = time_workloads(plan, plan.heaviest_workloads(), placement, at_once=1, budget_s=0.1).values()
    step_bytes, card_bytes = max(t.device_bytes for t in timings), min(t.card_bytes for t in timings)
    if not card_bytes:  # a rehearsal
        return placement
    shares = [gpu_share(step_bytes, size, card_bytes, plan.long_trials / cards) for size in _data_bytes(plan)]
    return place_plan(plan, gpus=max(shares))


def _data_bytes(plan: Plan) -> list[int]:
    """For every set of sources that a trial trains on."""
    sizes = []
    for part in plan.datasets:
        for frozen, side in {(recipe.train.freeze_encoder, recipe.kept_side) for recipe in part.recipes}:
            each = FEATURE_BYTES if frozen else take_sample(part, side).image_bytes
            sizes += [int(each * part.source_images(fold)) for fold in part.folds]
    return sizes
