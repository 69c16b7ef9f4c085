"""A frozen encoder's features: computed once for each shard, cached beside it, and shared by all trials."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from orchestrator.data.prepare import PreparedDomain
from orchestrator.data.shards import items_dataset, read_images
from orchestrator.planning.trial_spec import TrialSpec, check_weights
from orchestrator.progress import progress
from orchestrator.storage import Location, children
from orchestrator.training.placement import Placement
from ssel.domain import Domain
from ssel.encoders import EncoderChoice, weights_identity
from ssel.errors import InputError
from ssel.files import write_whole
from ssel.frozen import FrozenEncoder
from ssel.store import FeatureStore

FORMAT = 1
FRUITLESS_ATTEMPTS = 3

Job = tuple[Location, EncoderChoice, str]  # a shard, its encoder, and the identity of the weights


def features_path(shard: Location, encoder: EncoderChoice, weights: str) -> Location:
    name = hashlib.sha256(json.dumps([shard.name, encoder[:3], weights]).encode()).hexdigest()[:32]
    return shard.parent.parent / f"features-v{FORMAT}" / f"{name}.safetensors"


def open_features(spec: TrialSpec, domain: PreparedDomain) -> FeatureStore:
    return _load(domain.shards, spec.recipe.encoder_choice, spec.weights)


@lru_cache(maxsize=64)
def _load(shards: tuple[Location, ...], encoder: EncoderChoice, weights: str) -> FeatureStore:
    parts = [_read(features_path(shard, encoder, weights)) for shard in shards]
    return FeatureStore(torch.cat([part for part in parts if len(part)]))


def _read(path: Location) -> torch.Tensor:
    try:
        return load(path.read_bytes())["features"]
    except SafetensorError as error:
        raise InputError(f"The cached features in {path} are damaged. Delete that file.") from error


def lacking_features(shards: Sequence[Location], encoder: EncoderChoice) -> list[Location]:
    present = children(features_path(shards[0], encoder, "").parent)
    weights = weights_identity(encoder)
    return [shard for shard in shards if features_path(shard, encoder, weights).name not in present]


def write_missing_features(specs: Iterable[TrialSpec], placement: Placement, precision: str) -> None:
    wanted = {(domain, spec.recipe.encoder_choice) for spec in specs for domain in spec.domains.values()}
    jobs, fruitless = _jobs(wanted), 0
    while jobs:
        from ray.exceptions import RayError, RayTaskError

        try:
            _write_features(jobs, placement, precision)
            return
        except RayTaskError:
            raise
        except RayError as error:  # a process or its node was lost
            left = _jobs(wanted)
            fruitless = fruitless + 1 if left == jobs else 0
            jobs = left
            if fruitless == FRUITLESS_ATTEMPTS:
                raise OSError(f"The process that computes the features keeps dying: {error}") from error


def _jobs(wanted: set[tuple[PreparedDomain, EncoderChoice]]) -> list[Job]:
    lacking = {
        (shard, encoder) for domain, encoder in wanted for shard in lacking_features(domain.shards, encoder)
    }
    return [
        (shard, encoder, weights_identity(encoder))
        for shard, encoder in sorted(lacking, key=lambda job: str(job[::-1]))
    ]


def _write_features(jobs: list[Job], placement: Placement, precision: str) -> None:
    from ray.data import ActorPoolStrategy

    actors = min(placement.slots * placement.workers, len(jobs))
    written = items_dataset([str(number) for number in range(len(jobs))]).map(
        _FeatureWriter,
        fn_constructor_args=(jobs, placement, precision),
        # Actors, because Ray ends a process after each task that used a GPU.
        compute=ActorPoolStrategy(
            min_size=1, max_size=actors, initial_size=actors, max_tasks_in_flight_per_actor=1
        ),
        num_cpus=placement.threads,
        num_gpus=placement.gpus,
        # Otherwise Ray prints an error about its own arguments, and restarts a doomed actor for ever.
        max_restarts=0,
    )
    with progress("Features") as report:
        for done, _ in enumerate(written.iter_rows(), 1):
            report(done / len(jobs), f"{done} of {len(jobs)} shards")


class _FeatureWriter:
    def __init__(self, jobs: list[Job], placement: Placement, precision: str) -> None:
        self.jobs, hardware = jobs, placement.hardware(precision)
        hardware.tune_process()
        self.encoder = lru_cache(maxsize=1)(lambda choice: FrozenEncoder(choice, hardware))

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        shard, choice, weights = self.jobs[int(row["item"])]
        check_weights(choice, weights)
        features = torch.empty(0)
        if images := read_images(shard):
            features = self.encoder(choice).features(Domain.from_pixels(images))
        write_whole(
            features_path(shard, choice, weights), save({"features": features}, {"format": str(FORMAT)})
        )
        return row
