"""The keys that shape the grid and its running, as opposed to one training."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.planning.space import SamplingConfig
from orchestrator.state.records import Rule
from ssel.errors import require

MOST_SEEDS = 10_000
RecipePreset = Literal["fast", "best", "foundation"]


@dataclass(frozen=True, kw_only=True)
class AshaConfig:
    grace_epochs: int | None = None  # None: a tenth of the run, at least 1
    reduction_factor: int = 2

    def __post_init__(self) -> None:
        grace = self.grace_epochs
        require(grace is None or grace >= 1, "asha.grace_epochs", grace, "at least 1")
        require(self.reduction_factor >= 2, "asha.reduction_factor", self.reduction_factor, "at least 2")


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    project: str = "ssel"
    entity: str | None = None

    def __post_init__(self) -> None:
        valid = 0 < len(self.project) <= 128 and not set(self.project) & set("/\\#?%:,")
        require(valid, "wandb.project", self.project, "1 to 128 characters, none of them / \\ # ? % : ,")


@dataclass(frozen=True, kw_only=True)
class GridConfig:
    shard_cache: str | None = None  # None: in the node's cache
    sources: tuple[str, ...] = ("rest",)
    targets: tuple[str, ...] = ("all",)
    seeds: int | tuple[int, ...] = 3
    methods: tuple[str, ...] = ("ssel",)
    recipe: Literal["auto", "paper", RecipePreset] = "auto"
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    selection: Rule = "source"
    asha: AshaConfig | bool = True
    workers: int = 1
    gpus: Literal["auto"] | float = "auto"
    cpus: Literal["auto"] | int = "auto"
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    compile: bool = False
    report: bool = True
    thumbnails: bool = True
    keep_models: Literal["selected", "all"] = "selected"
    wandb: WandbConfig | bool = True

    def __post_init__(self) -> None:
        if isinstance(self.seeds, int):
            require(1 <= self.seeds <= MOST_SEEDS, "seeds", self.seeds, f"from 1 to {MOST_SEEDS}, or a list")
        require(all(0 <= seed < 2**32 for seed in self.seed_list), "seeds", self.seeds, "from 0 to 2**32 - 1")
        lists = {"sources": self.sources, "targets": self.targets, "methods": self.methods}
        for name, values in (lists | {"seeds": self.seed_list}).items():
            require(
                0 < len(values) == len(set(values)), name, list(values), "a list with no repeat, not empty"
            )
        require(self.workers >= 1, "workers", self.workers, "at least 1")
        require(self.cpus == "auto" or self.cpus >= 1, "cpus", self.cpus, "auto or at least 1")
        if self.gpus != "auto":
            require(self.gpus == 0 or 0.001 <= self.gpus <= 1, "gpus", self.gpus, "auto, 0, a fraction or 1")
            whole = self.gpus in (0, 1) or self.workers == 1
            require(whole, "gpus", self.gpus, "0 or 1 with several workers, as NCCL needs a GPU for each")

    @property
    def seed_list(self) -> tuple[int, ...]:
        return tuple(range(self.seeds)) if isinstance(self.seeds, int) else self.seeds

    @property
    def pruning(self) -> AshaConfig | None:
        if self.selection != "source":
            return None
        return AshaConfig() if self.asha is True else self.asha or None

    @property
    def tracking(self) -> WandbConfig | None:
        return WandbConfig() if self.wandb is True else self.wandb or None
