"""One leg of a trial: train from its checkpoint to a given epoch, and record it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from orchestrator.features import open_features
from orchestrator.node_store import fill_stores, open_store
from orchestrator.placement import Placement
from orchestrator.prepare import PreparedDomain
from orchestrator.records import RunFolder, Score, TrialFolder, write_rows
from orchestrator.trial_spec import TrialSpec, check_weights
from orchestrator.versions import package_versions
from ssel import workers
from ssel.checkpoint import Progress
from ssel.domain import Domain
from ssel.errors import InputError
from ssel.files import UNFINISHED, atomic_path
from ssel.loop import Fit, fit

TENSOR_FORMAT = 1
FEATURE_SAMPLE = 256  # images per domain; they are in the order of their hashes, so this is a fair sample


class WorkerLostError(RuntimeError):
    """A worker's process or node went away, through no fault of the trial."""


@dataclass(frozen=True)
class Leg:
    spec: TrialSpec
    until_epoch: int
    run: RunFolder
    placement: Placement
    precision: str


def run_leg(leg: Leg) -> None:
    """With several workers, each calls this and the first one writes."""
    spec, is_writer = leg.spec, workers.rank() == 0
    if not leg.run.record.exists():
        raise InputError(
            f"A worker node cannot see {leg.run.path}. Put --out on a disk that all nodes mount."
        )
    hardware = leg.placement.hardware(leg.precision)
    if not spec.recipe.train.freeze_encoder:
        check_weights(spec.recipe.encoder_arguments, spec.weights)
        fill_stores(spec.domains.values())

    folder = leg.run.trial(spec.id)
    record = folder.read()
    record.settings = spec.settings()
    record.runtime = hardware.describe() | {"workers": workers.count(), "versions": package_versions()}
    started = time.monotonic() - (record.seconds if folder.checkpoint.exists() else 0)

    def write(progress: Progress) -> None:
        if is_writer:
            write_rows(folder.history, progress.history)
            if progress.trace:
                write_rows(folder.trace, progress.trace)
            record.val_curve = [row["val_acc"] for row in progress.history]
            record.images, record.train_seconds = progress.images, progress.train_seconds
            record.seconds = time.monotonic() - started
            folder.write(record)

    if is_writer:
        for abandoned in folder.path.glob(UNFINISHED):
            abandoned.unlink()
    result = fit(
        {name: _open(spec, domain) for name, domain in spec.sources.items()},
        spec.recipe,
        seed=spec.seed,
        hardware=hardware,
        checkpoint=folder.checkpoint,
        until_epoch=leg.until_epoch,
        on_epoch=write,
    )
    if len(result.history) == spec.recipe.train.epochs:
        record.scores = {spec.target: _finish(spec, result, folder)}
    # Also when nothing was trained: a crash may have come between a checkpoint and its record.
    write(result.progress)
    if is_writer and record.scores:
        folder.checkpoint.unlink()


def _open(spec: TrialSpec, domain: PreparedDomain) -> Domain:
    store = open_features(spec, domain) if spec.recipe.train.freeze_encoder else open_store(domain)
    return Domain(store, domain.rows, spec.labels(domain), domain.keys)


def _finish(spec: TrialSpec, result: Fit, folder: TrialFolder) -> Score:
    """The only place where the held-out domain is opened."""
    held_out = _open(spec, spec.domains[spec.target])
    domains = {f"val/{name}": domain for name, domain in result.validation.items()}
    domains[test := f"test/{spec.target}"] = held_out
    evaluations = {name: result.evaluate(domain, FEATURE_SAMPLE) for name, domain in domains.items()}

    if workers.rank() == 0:
        outputs = {
            f"{name}/{key}": value for name, own in evaluations.items() for key, value in vars(own).items()
        }
        outputs |= {f"{name}/keys": torch.tensor(own.keys.view(np.int64)) for name, own in domains.items()}
        _save(folder.outputs, outputs, spec)
        _save(folder.model, result.network.state_dict(), spec)
    unseen = int((held_out.labels < 0).sum())
    return Score(test_acc=evaluations[test].accuracy, n_test=len(held_out), n_unseen_class=unseen)


def _save(path: Path, tensors: dict[str, Tensor], spec: TrialSpec) -> None:
    described = {"format": TENSOR_FORMAT, "classes": spec.classes, "settings": spec.settings()}
    with atomic_path(path) as scratch:
        plain = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        save_file(plain, scratch, {key: json.dumps(value) for key, value in described.items()})
