"""A frozen encoder's features: computed once for each shard, cached beside it, and shared by all trials."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from orchestrator.placement import Placement
from orchestrator.prepare import PreparedDomain
from orchestrator.progress import progress
from orchestrator.shards import items_dataset, read_images
from orchestrator.trial_spec import TrialSpec, check_weights
from ssel.domain import Domain
from ssel.files import atomic_path
from ssel.frozen import FrozenEncoder
from ssel.store import FeatureStore, ImageStore

FORMAT = 1


def features_path(shard: Path, encoder_arguments: tuple[str, bool, int], weights: str) -> Path:
    name = hashlib.sha256(json.dumps([shard.name, encoder_arguments, weights]).encode()).hexdigest()[:32]
    return shard.parents[1] / f"features-v{FORMAT}" / f"{name}.safetensors"


def open_features(spec: TrialSpec, domain: PreparedDomain) -> FeatureStore:
    return _load(domain.shards, spec.recipe.encoder_arguments, spec.weights)


@lru_cache(maxsize=64)
def _load(shards: tuple[Path, ...], encoder_arguments: tuple[str, bool, int], weights: str) -> FeatureStore:
    parts = [load_file(features_path(shard, encoder_arguments, weights))["features"] for shard in shards]
    return FeatureStore(torch.cat([part for part in parts if len(part)]))


def write_missing_features(specs: Iterable[TrialSpec], placement: Placement, precision: str) -> None:
    wanted = {
        (d, spec.recipe.encoder_arguments, spec.weights) for spec in specs for d in spec.domains.values()
    }
    jobs = {
        path: json.dumps({"encoder": encoder, "weights": weights, "shard": str(shard)})
        for domain, encoder, weights in wanted
        for shard in domain.shards
        if not (path := features_path(shard, encoder, weights)).exists()
    }
    if not jobs:
        return
    from ray.data import ActorPoolStrategy

    actors = min(placement.slots * placement.workers, len(jobs))
    written = items_dataset(sorted(jobs.values())).map(
        _FeatureWriter,
        fn_constructor_args=(placement, precision),
        # Actors, because Ray ends a process after each task that used a GPU.
        compute=ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
        num_cpus=placement.threads,
        num_gpus=placement.gpus,
    )
    with progress("Features") as report:
        for done, _ in enumerate(written.iter_rows(), 1):
            report(done / len(jobs), f"{done} of {len(jobs)} shards")


class _FeatureWriter:
    def __init__(self, placement: Placement, precision: str) -> None:
        hardware = placement.hardware(precision)
        hardware.tune_process()
        self.encoder = lru_cache(maxsize=1)(lambda arguments: FrozenEncoder(arguments, hardware))

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        job = json.loads(row["item"])
        shard, arguments = Path(job["shard"]), tuple(job["encoder"])
        check_weights(arguments, job["weights"])
        features = torch.empty(0)
        if images := read_images(shard):
            rows = np.arange(len(images))
            features = self.encoder(arguments).features(Domain(ImageStore.of(images), rows, rows, rows))
        with atomic_path(features_path(shard, arguments, job["weights"])) as scratch:
            save_file({"features": features}, scratch, {"format": str(FORMAT)})
        return row
