"""The one training loop."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from ssel import workers
from ssel.batch import TrainingBatches
from ssel.checkpoint import Checkpoint, Progress
from ssel.domain import Domain, DomainLike, as_domain, without_labels
from ssel.errors import InputError, NonFiniteLossError
from ssel.evaluate import FEATURE_SAMPLE, Evaluation, evaluate
from ssel.files import Blob
from ssel.frozen import FrozenEncoder, feature_width
from ssel.hardware import Hardware
from ssel.network import Network
from ssel.recipe import Recipe
from ssel.residency import resident
from ssel.sampling import Stream, generator
from ssel.splitting import split, subset
from ssel.step import Stepper
from ssel.training import Training, copy_of_weights, numbered, readout_column


@dataclass(frozen=True)
class Fit:
    network: Network  # in eval mode, with the weights of the best source-validation epoch
    progress: Progress
    validation: dict[str, Domain]
    image_size: int
    hardware: Hardware
    trained: Network  # the same, but without a frozen encoder
    validated: dict[str, Evaluation]  # at the best epoch; empty if that came from a checkpoint

    @property
    def history(self) -> list[dict[str, float]]:
        return self.progress.history

    def evaluate(self, data: DomainLike, feature_count: int = 0) -> Evaluation:
        return evaluate(self.network, as_domain(data), self.image_size, self.hardware, feature_count)

    def validation_outputs(self) -> dict[str, Evaluation]:
        return self.validated or {
            name: self.evaluate(domain, FEATURE_SAMPLE) for name, domain in self.validation.items()
        }

    def evaluate_readouts(self, data: DomainLike) -> dict[str, Evaluation]:
        """Each with the weights of its own best epoch."""
        results = {}
        for name, vote in self.network.predictor.readouts().items():
            self.trained.load_state_dict(self.progress.readout_weights[name])
            results[name] = self.evaluate(data).voted(vote)
        if results:
            self.trained.load_state_dict(self.progress.best_weights)
        return results


def fit(
    sources: Mapping[str, DomainLike],
    recipe: Recipe,
    *,
    seed: int = 0,
    hardware: Hardware | None = None,
    checkpoint: str | Path | Blob | None = None,
    until_epoch: int | None = None,
    unlabelled: DomainLike | Tensor | None = None,
    left_out: DomainLike | None = None,
    tested_epoch: int | None = None,
    on_start: Callable[[], None] | None = None,
    on_step: Callable[[float], None] | None = None,
    on_epoch: Callable[[Progress], None] | None = None,
) -> Fit:
    """Train on 80% of each source domain and keep the epoch that does best on the other 20%.

    With `checkpoint`, training resumes from that file and rewrites it after each epoch. `until_epoch`
    pauses a run without changing its schedule. Inside a `torch.distributed` process group, the call is
    data-parallel.

    `unlabelled` holds the target's images for a recipe that adapts. `left_out` is scored after each epoch,
    and changes nothing. With `tested_epoch`, training ends there and keeps those weights.
    """
    if not sources:
        raise InputError("Training needs at least one source domain.")
    if recipe.adapts != (unlabelled is not None):
        needs = "needs the target's images as" if recipe.adapts else "does not adapt, so it takes no"
        raise InputError(f"{recipe.method} {needs} `unlabelled`.")
    hardware = hardware or Hardware.detect()
    hardware.tune_process()
    config = recipe.train
    recipe.check(len(sources), workers.count())
    domains = {name: as_domain(data) for name, data in sources.items()}
    training, held_back = split(domains, seed)
    training = subset(training, config.subset, seed) if config.subset else training
    others = {} if unlabelled is None else {"unlabelled": without_labels(unlabelled)}
    others |= {} if left_out is None else {"left_out": as_domain(left_out)}
    classes = 1 + max(int(domain.labels.max()) for domain in domains.values())
    epoch_steps = config.epoch_steps(sum(map(len, training.values())), len(sources))
    total_steps = config.epochs * epoch_steps

    with torch.random.fork_rng(devices=[hardware.device] if hardware.is_gpu else []), ExitStack() as stack:
        # Sources may hold a frozen encoder's features already; the orchestrator caches them.
        frozen = None
        if config.freeze_encoder and feature_width(domains) is None:
            frozen = FrozenEncoder(recipe.encoder_choice, hardware)
        training, validation, others = resident(
            [frozen.embed_all(part) if frozen else part for part in (training, held_back, others)], hardware
        )
        target = others.get("unlabelled")

        _seed_torch(hardware, seed)
        model = recipe.build(
            classes,
            len(training),
            hardware,
            feature_width(training),
            total_steps,
            sum(map(len, training.values())),
            len(target or ()),
        )
        workers.broadcast_in_place(model.state_dict().values())
        stepper = Stepper(model, config, hardware)
        pick = picker.pick if (picker := model.owner("pick")) else None
        batches = TrainingBatches(
            [*training.values()], config, recipe.image_size, seed, hardware, target, pick
        )
        run = Training(stepper, batches, validation, total_steps)
        progress, saved = Progress(), None
        if checkpoint:
            path = Path(checkpoint) if isinstance(checkpoint, str) else checkpoint
            saved = stack.enter_context(closing(Checkpoint(path, _identity(recipe, training, target, seed))))
            progress = saved.load(stepper)

        validated: dict[str, Evaluation] = {}
        if on_start:
            on_start()
        last_epoch = min(own for own in (config.epochs, until_epoch, tested_epoch) if own is not None)
        for epoch in range(len(progress.history), last_epoch):
            _seed_torch(hardware, seed, epoch, workers.rank())
            steps = range(epoch * epoch_steps, (epoch + 1) * epoch_steps)
            row: dict[str, float] = {"epoch": epoch + 1, "step": steps.stop} | run.train(
                steps, progress, on_step
            )
            method_values: dict[str, float] = {}
            for method in model.methods:
                method_values |= numbered(method.after_epoch(model.network))
            with run.tested_weights():
                row |= run.scores(outputs := run.validate(FEATURE_SAMPLE)) | method_values
                if "left_out" in others:
                    row["left_out_score"] = run.score_on(others["left_out"])
                if not (math.isfinite(row["train_loss"]) and math.isfinite(row["val_loss"])):
                    raise NonFiniteLossError(
                        f"The loss is not finite in epoch {epoch + 1}. Try a train.lr below {config.lr:g}."
                    )
                is_final = epoch + 1 == (tested_epoch or recipe.tests_last_epoch * config.epochs)
                _record(
                    progress,
                    row,
                    config.score_column,
                    model.network,
                    total_steps if is_final else model.methods[0].shapes.warm_steps,
                )
            if progress.best_epoch == epoch + 1:
                validated = outputs
            if saved and workers.rank() == 0:
                saved.save(stepper, progress)
            if on_epoch:
                on_epoch(progress)

    network = model.network
    if progress.best_weights:
        network.load_state_dict(progress.best_weights)
    network.zero_grad()
    stepper.train_encoder(True)
    if frozen:
        network = Network(torch.nn.Sequential(frozen, network.encoder), network.predictor)
    return Fit(network.eval(), progress, held_back, recipe.image_size, hardware, model.network, validated)


def _record(
    progress: Progress, row: dict[str, float], score: str, network: Network, rivals_after_step: int
) -> None:
    """A warm-up epoch stands only until the next, or a penalty could be tested before it applied."""

    def is_best(column: str) -> bool:
        return all(row[column] > own[column] for own in progress.history if own["step"] > rivals_after_step)

    # Those who share an epoch share its copy, also in a checkpoint.
    weights = cache(lambda: copy_of_weights(network))
    if is_best(score):
        progress.best_epoch, progress.best_weights = int(row["epoch"]), weights()
    for name in network.predictor.readouts():
        if is_best(readout_column(name)):
            progress.readout_epochs[name], progress.readout_weights[name] = int(row["epoch"]), weights()
    progress.history.append(row)


def _seed_torch(hardware: Hardware, seed: int, *position: int) -> None:
    drawn = int(generator(seed, Stream.TORCH, *position).integers(2**63))
    torch.default_generator.manual_seed(drawn)
    if hardware.is_gpu:
        with torch.cuda.device(hardware.device):
            torch.cuda.manual_seed(drawn)


def _identity(recipe: Recipe, training: Mapping[str, Domain], target: Domain | None, seed: int) -> str:
    digest = hashlib.sha256(json.dumps([recipe.settings(len(training)), seed], sort_keys=True).encode())
    for domain in filter(None, [*training.values(), target]):
        digest.update(domain.keys.astype("<u8").tobytes() + domain.labels.astype("<i8").tobytes())
    return digest.hexdigest()
