"""The one training loop."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from ssel import workers
from ssel.batch import TrainingBatches
from ssel.checkpoint import Checkpoint, Progress
from ssel.domain import Domain, DomainLike, as_domain
from ssel.errors import InputError, NonFiniteLossError
from ssel.evaluate import Evaluation, evaluate
from ssel.files import Blob
from ssel.frozen import FrozenEncoder, feature_width
from ssel.hardware import Hardware
from ssel.network import Network
from ssel.recipe import Recipe
from ssel.residency import resident
from ssel.sampling import Stream, generator
from ssel.splitting import split
from ssel.step import Stepper, learning_rate

TRACE_POINTS = 200


@dataclass(frozen=True)
class Fit:
    network: Network  # in eval mode, with the weights of the best source-validation epoch
    progress: Progress
    validation: dict[str, Domain]
    image_size: int
    hardware: Hardware

    @property
    def history(self) -> list[dict[str, float]]:
        return self.progress.history

    def evaluate(self, data: DomainLike, feature_count: int = 0) -> Evaluation:
        return evaluate(self.network, as_domain(data), self.image_size, self.hardware, feature_count)


def fit(
    sources: Mapping[str, DomainLike],
    recipe: Recipe,
    *,
    seed: int = 0,
    hardware: Hardware | None = None,
    checkpoint: str | Path | Blob | None = None,
    until_epoch: int | None = None,
    on_start: Callable[[], None] | None = None,
    on_epoch: Callable[[Progress], None] | None = None,
) -> Fit:
    """Train on 80% of each source domain and keep the epoch that does best on the other 20%.

    With `checkpoint`, training resumes from that file and rewrites it after each epoch. `until_epoch`
    pauses a run without changing its schedule. Inside a `torch.distributed` process group, the call is
    data-parallel.
    """
    if not sources:
        raise InputError("Training needs at least one source domain.")
    hardware = hardware or Hardware.detect()
    hardware.tune_process()
    config = recipe.train
    config.check_batch(len(sources), workers.count())
    domains = {name: as_domain(data) for name, data in sources.items()}
    training, held_back = split(domains, seed)
    classes = 1 + max(int(domain.labels.max()) for domain in domains.values())
    epoch_steps = config.epoch_steps(sum(map(len, training.values())), len(sources))

    with torch.random.fork_rng(devices=[hardware.device] if hardware.is_gpu else []), ExitStack() as stack:
        # Sources may hold a frozen encoder's features already; the orchestrator caches them.
        frozen = None
        if config.freeze_encoder and feature_width(domains) is None:
            frozen = FrozenEncoder(recipe.encoder_choice, hardware)
        training, validation = resident(
            [frozen.embed_all(part) if frozen else part for part in (training, held_back)], hardware
        )
        batches = TrainingBatches(list(training.values()), config, recipe.image_size, seed, hardware)

        _seed_torch(hardware, seed)
        model = recipe.build(classes, len(training), hardware, feature_width(training))
        workers.broadcast_in_place(model.state_dict().values())
        stepper = Stepper(model, config, hardware)
        progress, saved = Progress(), None
        if checkpoint:
            path = Path(checkpoint) if isinstance(checkpoint, str) else checkpoint
            saved = stack.enter_context(closing(Checkpoint(path, _identity(recipe, training, seed))))
            progress = saved.load(stepper)

        if on_start:
            on_start()
        last_epoch = config.epochs if until_epoch is None else min(until_epoch, config.epochs)
        for epoch in range(len(progress.history), last_epoch):
            _seed_torch(hardware, seed, epoch, workers.rank())
            steps = range(epoch * epoch_steps, (epoch + 1) * epoch_steps)
            loss = _train(stepper, batches, steps, config.epochs * epoch_steps, progress)
            # BatchNorm statistics are each worker's own until here.
            workers.average_in_place(model.network.buffers())
            method_values: dict[str, float] = {}
            for method in model.methods:
                method_values |= _numbered(method.after_epoch(model.network))
            scores = _validate(model.network, validation, recipe.image_size, hardware)
            if not (math.isfinite(loss) and math.isfinite(scores["val_loss"])):
                raise NonFiniteLossError(
                    f"The loss is not finite in epoch {epoch + 1}. Try a train.lr below {config.lr:g}."
                )
            row = {"epoch": epoch + 1, "step": steps.stop, "train_loss": loss} | scores | method_values
            _record(progress, row, model.network)
            if saved and workers.rank() == 0:
                saved.save(stepper, progress)
            if on_epoch:
                on_epoch(progress)

    network = model.network
    if progress.best_weights:
        network.load_state_dict(progress.best_weights)
    network.zero_grad()
    if frozen:
        network.encoder = torch.nn.Sequential(frozen, network.encoder)
    return Fit(network.eval(), progress, held_back, recipe.image_size, hardware)


def _train(
    stepper: Stepper, batches: TrainingBatches, steps: range, total_steps: int, progress: Progress
) -> float:
    """Run `steps` and return their mean loss."""
    started = time.perf_counter()
    stepper.model.train()
    losses, traced = [], []
    for step, batch in zip(steps, batches.over(steps), strict=True):
        loss, values = stepper(batch, learning_rate(batches.config.lr, step, total_steps))
        losses.append(loss)
        progress.images += len(batch.labels) * workers.count()
        if values and (step + 1) * TRACE_POINTS // total_steps > step * TRACE_POINTS // total_steps:
            traced.append((step + 1, values))
    mean_loss = workers.mean(torch.stack(losses).mean()).item()  # the epoch's first wait for the device
    progress.train_seconds.append(time.perf_counter() - started)
    progress.trace += [{"step": step} | _numbered(values) for step, values in traced]
    return mean_loss


def _validate(
    network: Network, validation: Mapping[str, Domain], image_size: int, hardware: Hardware
) -> dict[str, float]:
    """Every domain counts the same, whatever its size."""
    results = {name: evaluate(network, domain, image_size, hardware) for name, domain in validation.items()}
    losses = [torch.nn.functional.cross_entropy(r.logits, r.labels).item() for r in results.values()]
    scores = {"val_acc": fmean(r.accuracy for r in results.values()), "val_loss": sum(losses) / len(losses)}
    scores |= {f"val_acc_{name}": result.accuracy for name, result in results.items()}
    by_head = list(zip(*(result.head_accuracies for result in results.values()), strict=True))
    if len(by_head) > 1:
        scores |= {f"head_acc_{head}": fmean(accuracies) for head, accuracies in enumerate(by_head, 1)}
    return scores


def _record(progress: Progress, row: dict[str, float], network: Network) -> None:
    if not progress.history or row["val_acc"] > progress.history[progress.best_epoch - 1]["val_acc"]:
        progress.best_epoch = int(row["epoch"])
        progress.best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    progress.history.append(row)


def _numbered(vectors: Mapping[str, Tensor]) -> dict[str, float]:
    return {
        f"{name}_{number}": value
        for name, vector in vectors.items()
        for number, value in enumerate(vector.tolist(), 1)
    }


def _seed_torch(hardware: Hardware, seed: int, *position: int) -> None:
    drawn = int(generator(seed, Stream.TORCH, *position).integers(2**63))
    torch.default_generator.manual_seed(drawn)
    if hardware.is_gpu:
        with torch.cuda.device(hardware.device):
            torch.cuda.manual_seed(drawn)


def _identity(recipe: Recipe, training: Mapping[str, Domain], seed: int) -> str:
    digest = hashlib.sha256(json.dumps([recipe.settings(len(training)), seed], sort_keys=True).encode())
    for domain in training.values():
        digest.update(domain.keys.astype("<u8").tobytes() + domain.labels.astype("<i8").tobytes())
    return digest.hexdigest()
