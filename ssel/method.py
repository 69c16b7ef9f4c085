"""What a method may do. Every hook is optional, and the loop knows no method by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ssel import workers
from ssel.batch import Batch
from ssel.config import neutral
from ssel.encoders import Encoded
from ssel.errors import require
from ssel.evaluate import Evaluation
from ssel.functional import precise
from ssel.network import Network, Pass, Predictor, Shapes
from ssel.pool import Pool

Need = Literal[
    "one image size",
    "a trainable encoder",
    "pretrained weights",
    "an encoder with stages",
    "a linear classifier",
]

# One method of a recipe at most may define each of these.
OWNED_HOOKS = {
    "predictor": "replace the classifier",
    "reduce": "decide how the domains' losses add up",
    "gradients": "replace the gradient",
    "pick": "choose a step's images",
    "episode": "look a step ahead",
    "set_weights": "choose the weights that are tested",
}


class Run(Protocol):
    """The training, as hooks on the host see it."""

    network: Network
    steps_done: int
    pool: Pool

    def reset_optimizer(self) -> None: ...

    def train_encoder(self, on: bool) -> None: ...

    def validation_loss(self) -> float: ...

    def recompute_batch_norm(self) -> None: ...

    def sweep(self, *, unlabelled: bool = False) -> Evaluation:
        """The outputs and features of all training or target images, unaugmented, in the ids' order."""

    def generator(self) -> np.random.Generator:
        """The same on every worker."""


class Method(nn.Module):
    """State is a parameter or a buffer, so that checkpoints hold it. Methods never store the network.

    From `augment` to `after_step`, hooks run on the device and must not read a value: no `.item()`, no
    `if` on a tensor, no boolean mask.
    """

    name: ClassVar[str]  # also its section in the experiment file
    version: ClassVar[int] = (
        1  # part of a trial's identity: raise it when the same settings train differently
    )
    paper: ClassVar[str] = ""
    is_reconstructed: ClassVar[bool] = False  # some formula is our reading of the paper's prose

    needs: ClassVar[tuple[Need, ...]] = ()
    min_domains: ClassVar[int] = 1  # in a step
    groups_by_domain: ClassVar[bool] = True  # so `min_domains` must also meet in one forward pass
    min_batch: ClassVar[int] = 1  # for each domain
    min_worker_batch: ClassVar[int] = 1  # for each domain, on each worker
    interleaves: ClassVar[bool] = False  # a domain's even and odd images have different roles
    draws_at_random: ClassVar[bool] = False  # on each worker, so that their number changes the gradient
    tests_last_epoch: ClassVar[bool] = False  # rather than the one that validates best
    lr_factor: ClassVar[float] = 1  # for its own parameters
    activations: ClassVar[float] = 1  # their memory, in passes through the encoder
    ranges: ClassVar[Mapping[str, Any]] = {}  # to search, by option, written as in an experiment's `search`

    @dataclass(frozen=True, kw_only=True)
    class Config:
        pass

    def __init__(self, config: Any, shapes: Shapes) -> None:
        super().__init__()
        self.config, self.shapes = config, shapes

    @classmethod
    def warm_up(cls, config: Any) -> float:
        """The share of the run before the method acts fully. No candidate is pruned within it."""
        return config.ramp_over if getattr(config, "ramp", "none") != "none" else 0

    @classmethod
    def domains_needed(cls, config: Any) -> int:
        return cls.min_domains - cls.adapts(config)

    @classmethod
    def adapts(cls, config: Any) -> bool:
        """Whether it trains on unlabelled images of the target."""
        return False

    def predictor(self) -> Predictor | None:
        """Replaces the linear classifier."""
        return None

    def attach(self, network: Network) -> None:
        """Runs once, for state that is made from the new network."""

    def before_epoch(self, run: Run) -> None:
        """On the host. Only here may anything change that `pick` reads."""

    def pick(self, ids: np.ndarray, pool: Pool, rng: np.random.Generator) -> np.ndarray:
        """On the host. Rewrites the ids [domains, n] of a step's images, for all workers."""
        raise NotImplementedError

    def episode(self, batch: Batch) -> tuple[Batch, Batch]:
        """The images before and after a `LookAhead`'s trial step."""
        raise NotImplementedError

    def augment(self, batch: Batch) -> Batch:
        return batch

    def restyle(self, stage: int, maps: Tensor) -> Tensor:
        """Inside the encoder, on the [B, D, H, W] that leaves a stage. Stage 0 is the stem."""
        return maps

    def rework(self, encoded: Encoded, batch: Batch, network: Network) -> Encoded:
        """Changes what the classifier sees. Penalties still see the encoder's own output."""
        return encoded

    def reduce(self, p: Pass) -> Tensor:
        """The task loss, from each sample's."""
        return p.loss.mean()

    def penalty(self, p: Pass, network: Network) -> dict[str, Tensor]:
        """Weighted scalars. They are added to the task loss, and logged by name."""
        return {}

    def scale(self, batch: Batch) -> Tensor:
        """A factor on the whole objective."""
        raise NotImplementedError

    def gradients(self, p: Pass, differentiate: Callable[[Tensor], Sequence[Tensor]]) -> Sequence[Tensor]:
        """Of the task loss, for every parameter. Those of the penalties are added afterwards."""
        raise NotImplementedError

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        """Moves state, without gradients. Returns a vector for each name to trace."""
        return {}

    def between_steps(self, run: Run) -> None:
        """On the host, after each step and before a resumed run's first. It may come twice at one step."""

    def after_epoch(self, network: Network) -> dict[str, Tensor]:
        """Runs before validation. Returns a scalar or a vector for each name to put in the history."""
        return {}

    def set_weights(self, run: Run) -> None:
        """Puts the weights to validate and test into the network. Training goes on from the live ones."""

    @classmethod
    def defines(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Method, hook)

    @classmethod
    def uses(cls, hook: str, config: Any) -> bool:
        """An option may give up an owned hook."""
        return cls.defines(hook)

    def step_at(self, share: float) -> int:
        """Schedules are shares of the run."""
        return round(share * self.shapes.steps)


class Penalty(Method):
    """A method with a weight that may ramp up."""

    @dataclass(frozen=True, kw_only=True)
    class Config:
        weight: float = 1.0
        ramp: Literal["none", "linear", "sigmoid"] = "none"  # how the weight rises from 0
        ramp_over: float = 1 / 3  # the share of the run that it rises in

        def __post_init__(self) -> None:
            require(0 <= self.weight < float("inf"), "weight", self.weight, "0 or more")
            require(self.ramp in ("none", "linear", "sigmoid"), "ramp", self.ramp, "none, linear or sigmoid")
            require(0 < self.ramp_over <= 1, "ramp_over", self.ramp_over, "above 0 and at most 1")

    def weight(self, batch: Batch) -> Tensor | float:
        config = self.config
        if config.ramp == "none":
            return config.weight
        done = (batch.step + 1) / max(self.step_at(config.ramp_over), 1)
        return config.weight * (done.clamp(max=1) if config.ramp == "linear" else torch.tanh(5 * done))


class AnnealedPenalty(Penalty):
    """When the weight jumps, the optimizer forgets the gradients of the old scale."""

    first_weight: ClassVar[float] = 1.0

    @dataclass(frozen=True, kw_only=True)
    class Config(Penalty.Config):
        anneal: float = 0.1  # the share of the run before the weight applies

        def __post_init__(self) -> None:
            super().__post_init__()
            require(0 <= self.anneal < 1, "anneal", self.anneal, "from 0 to below 1")

    @classmethod
    def warm_up(cls, config: Any) -> float:
        return max(super().warm_up(config), config.anneal)

    def weight(self, batch: Batch) -> Tensor:
        return torch.where(
            batch.step < self.step_at(self.config.anneal), self.first_weight, super().weight(batch)
        )

    def between_steps(self, run: Run) -> None:
        if run.steps_done == self.step_at(self.config.anneal):
            run.reset_optimizer()


class Alignment(Penalty):
    """A penalty between domains, of which the unlabelled target may be one."""

    min_domains = 2

    @dataclass(frozen=True, kw_only=True)
    class Config(Penalty.Config):
        target: bool = neutral(False)  # also align with the target's images, which makes it adaptation

    @classmethod
    def adapts(cls, config: Any) -> bool:
        return config.target

    def features_by_domain(self, p: Pass) -> Tensor:
        sources = p.by_domain(p.encoded.features)
        if not (self.config.target and p.unlabelled):
            return sources
        target = workers.by_domain(precise(p.unlabelled.features), 1)
        if (count := sources.shape[1]) != target.shape[1]:  # a look-ahead has pooled or halved the sources
            target = target[:, torch.arange(count, device=target.device) % target.shape[1]]
        return torch.cat([sources, target])


class LookAhead(Method):
    """The rest of the recipe takes a trial step on one part of the batch, and `meta_losses` judge it."""

    min_worker_batch = 2

    @dataclass(frozen=True, kw_only=True)
    class Config:
        inner_lr: float | None = None  # of the trial step; null is the encoder's rate
        second_order: bool = False  # differentiate through the trial step

        def __post_init__(self) -> None:
            rate = self.inner_lr
            require(rate is None or 0 <= rate < float("inf"), "inner_lr", rate, "0 or more")

    @property
    def inner_lr(self) -> float:
        return self.shapes.encoder_lr if self.config.inner_lr is None else self.config.inner_lr

    @classmethod
    def inner_domains(cls, domains: int) -> int:
        """How many the rest of the recipe can tell apart in its pass."""
        return domains - 1

    def direction(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return gradients

    def meta_losses(self, p: Pass) -> dict[str, Tensor]:
        """Weighted scalars, from a pass with the weights after the trial step."""
        raise NotImplementedError
