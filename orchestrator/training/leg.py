"""One leg of a trial: train from its checkpoint to a given epoch, and record it."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from safetensors.torch import save
from torch import Tensor

from orchestrator.data.node_store import fill_stores, open_store
from orchestrator.data.prepare import PreparedDomain
from orchestrator.planning.trial_spec import TrialSpec, check_weights
from orchestrator.state.claim import Claim
from orchestrator.state.records import Readout, RunFolder, Score, TrialFolder, TrialRecord, write_rows
from orchestrator.storage import Location
from orchestrator.training.features import open_features
from orchestrator.training.placement import Placement
from orchestrator.versions import package_versions
from ssel import workers
from ssel.checkpoint import DamagedCheckpointError, Progress
from ssel.domain import Domain
from ssel.evaluate import FEATURE_SAMPLE
from ssel.files import UNFINISHED, write_whole
from ssel.hardware import Hardware
from ssel.loop import Fit, fit
from ssel.splitting import split
from ssel.store import Store
from ssel.training import readout_column

TENSOR_FORMAT = 1
EPOCH_SHARE_EVERY_S = 15


class WorkerLostError(RuntimeError):
    """A worker's process or node went away, through no fault of the trial."""


class NodeError(RuntimeError):
    """A node could not get ready for a trial, through no fault of the trial."""


@dataclass(frozen=True)
class Leg:
    spec: TrialSpec
    until_epoch: int
    claim: Claim
    placement: Placement
    precision: str


def run_leg(leg: Leg) -> None:
    """With several workers, each calls this and the first one writes."""
    spec, is_writer = leg.spec, workers.rank() == 0
    hardware = _get_ready(leg)

    folder = RunFolder(leg.claim.folder).trial(spec.id)
    record = folder.read()
    record.settings = spec.settings()
    record.runtime = hardware.describe() | {"workers": workers.count(), "versions": package_versions()}
    record.runtime["places"] = _places()
    started = time.monotonic() - (record.seconds if folder.checkpoint.exists() else 0)

    # The other rules prune nothing, and their one leg ends at the epoch that they test.
    tested_epoch = None if spec.selection == "source" else leg.until_epoch

    written = time.monotonic()

    def write_share(share: float) -> None:
        nonlocal written
        if is_writer and time.monotonic() >= written + EPOCH_SHARE_EVERY_S:
            with suppress(OSError):  # an outage is not worth the epoch
                leg.claim.check()
                folder.write(record.model_copy(update={"epoch_share": share}))
            written = time.monotonic()

    def write(progress: Progress) -> None:
        nonlocal written
        if is_writer:
            leg.claim.check()
            write_rows(folder.history, progress.history)
            if progress.trace:
                write_rows(folder.trace, progress.trace)
            record.val_curve = [row["val_acc"] for row in progress.history]
            if (column := "left_out_score" if spec.left_out else spec.recipe.train.score_column) != "val_acc":
                record.other_curve = [row[column] for row in progress.history]
            record.images, record.train_seconds = progress.images, progress.train_seconds
            written = time.monotonic()
            record.seconds, record.epoch_share = written - started, 0
            folder.write(record)

    def train() -> Fit:
        return fit(
            {name: _open(spec, domain.as_source()) for name, domain in spec.sources.items()},
            spec.recipe,
            seed=spec.seed,
            hardware=hardware,
            checkpoint=folder.checkpoint,
            until_epoch=leg.until_epoch,
            unlabelled=_unlabelled(spec),
            left_out=next((_open(spec, own.as_source()) for own in spec.left_out.values()), None),
            tested_epoch=tested_epoch,
            on_start=lambda: record.runtime.update(first_step_at=time.time()),
            on_step=write_share,
            on_epoch=write,
        )

    if is_writer and isinstance(folder.path, Path):
        for abandoned in folder.path.glob(UNFINISHED):
            abandoned.unlink()
    try:
        result = train()
    except DamagedCheckpointError:
        # Training again gives the same numbers. Every worker must have seen the damage before it goes.
        workers.wait_for_all()
        if is_writer:
            folder.checkpoint.unlink(missing_ok=True)
        workers.wait_for_all()
        result = train()
    if len(result.history) == (tested_epoch or spec.recipe.train.epochs) and not spec.left_out:
        _finish(spec, result, record, folder, leg.claim)
    # Also when nothing was trained: a crash may have come between a checkpoint and its record.
    write(result.progress)
    if is_writer and (record.is_finished or spec.left_out):
        folder.checkpoint.unlink(missing_ok=True)


def _get_ready(leg: Leg) -> Hardware:
    spec = leg.spec
    try:
        leg.claim.check()
        hardware = leg.placement.hardware(leg.precision)
        if not spec.recipe.train.freeze_encoder:
            check_weights(spec.recipe.encoder_choice, spec.weights)
            fill_stores(spec.domains.values())
    except Exception as error:
        raise NodeError(str(getattr(error, "cause", error)).strip()) from error  # Ray wraps a task's error
    return hardware


def _places() -> list[dict[str, Any]]:
    """Each worker's node and GPUs."""
    return workers.gather({"node": ray.get_runtime_context().get_node_id()[:8], "gpus": ray.get_gpu_ids()})


def _store(spec: TrialSpec, domain: PreparedDomain) -> Store:
    return open_features(spec, domain) if spec.recipe.train.freeze_encoder else open_store(domain)


def _open(spec: TrialSpec, domain: PreparedDomain) -> Domain:
    return labelled(spec, domain, _store(spec, domain))


def _unlabelled(spec: TrialSpec) -> Domain | None:
    if not spec.recipe.adapts:
        return None
    (target,) = (own.as_target() for own in spec.targets.values())
    return Domain(_store(spec, target), target.rows, np.zeros(len(target.rows), int), target.keys)


def labelled(spec: TrialSpec, domain: PreparedDomain, store: Store) -> Domain:
    return Domain(store, domain.rows, spec.labels(domain), domain.keys, domain.groups, domain.is_validation)


def _finish(spec: TrialSpec, result: Fit, record: TrialRecord, folder: TrialFolder, claim: Claim) -> None:
    """The only place where a held-out domain's labels are opened."""
    held_out = {name: _open(spec, domain.as_target()) for name, domain in spec.targets.items()}
    if spec.selection == "oracle":
        held_out, peeked = split(held_out, spec.seed)
        record.oracle_score = result.evaluate(next(iter(peeked.values()))).score(spec.recipe.train.select_by)
    domains = {f"val/{name}": domain for name, domain in result.validation.items()}
    domains |= {f"test/{name}": domain for name, domain in held_out.items()}
    evaluations = {f"val/{name}": own for name, own in result.validation_outputs().items()}
    evaluations |= {f"test/{name}": result.evaluate(own, FEATURE_SAMPLE) for name, own in held_out.items()}

    if workers.rank() == 0:
        outputs = {
            f"{name}/{key}": value for name, own in evaluations.items() for key, value in vars(own).items()
        }
        outputs |= {f"{name}/keys": torch.tensor(own.keys.view(np.int64)) for name, own in domains.items()}
        claim.check()
        _save(folder.outputs, outputs, spec)
        _save(folder.model, result.network.state_dict(), spec)
    record.scores = {
        name: Score(
            test_acc=evaluations[f"test/{name}"].accuracy,
            n_test=len(own),
            n_unseen_class=int((own.labels < 0).sum()),
        )
        for name, own in held_out.items()
    }
    record.tested_epoch = result.progress.best_epoch
    sizes = [
        np.bincount(own.labels, minlength=len(spec.classes)) / len(own) for own in result.validation.values()
    ]
    record.chance = float(np.mean(sizes, axis=0).max())
    read_out = {target: result.evaluate_readouts(domain) for target, domain in held_out.items()}
    for name, epoch in result.progress.readout_epochs.items():
        test_acc = {target: own[name].accuracy for target, own in read_out.items()}
        record.readouts[name] = Readout(
            val_acc=result.history[epoch - 1][readout_column(name)], test_acc=test_acc
        )


def _save(path: Location, tensors: dict[str, Tensor], spec: TrialSpec) -> None:
    described = {"format": TENSOR_FORMAT, "classes": spec.classes, "settings": spec.settings()}
    plain = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_whole(path, save(plain, {key: json.dumps(value) for key, value in described.items()}))
