"""The validated experiment: which keys exist, their types and their defaults."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.data.config import DATA_KEYS, DataSettings, parse_data_settings
from orchestrator.records import Rule
from orchestrator.search.distributions import (
    KINDS,
    SPREAD_OPTIONS,
    Distribution,
    Spread,
    is_distribution,
    parse_distribution,
)
from orchestrator.search.expressions import Expression
from orchestrator.search.space import SamplingConfig
from orchestrator.settings import PRESETS, VARYING, Settings, varied
from orchestrator.storage import Location, as_file, user_location
from orchestrator.user_code import allow_imports_from
from ssel.config import TrainConfig
from ssel.errors import InputError, require, unknown
from ssel.method import Method
from ssel.recipe import Recipe
from ssel.registry import METHODS, parse_methods

Section = TypeVar("Section")

MOST_SEEDS = 10_000
LISTS_OF_NAMES = ("sources", "targets", "methods", "sampling.constraints")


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
    """The keys that shape the grid and its running, as opposed to one training."""

    shard_cache: str | None = None  # None: in the node's cache
    sources: tuple[str, ...] = ("rest",)
    targets: tuple[str, ...] = ("all",)
    seeds: int | tuple[int, ...] = 3
    methods: tuple[str, ...] = ("ssel",)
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


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    encoder: str = Recipe.encoder
    pretrained: bool = Recipe.pretrained
    encoder_weights: str | None = None


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    data: DataSettings
    grid: GridConfig
    methods: dict[str, type[Method]]  # the built-in ones, and the plugins that it names
    fixed: dict[str, Any]  # training settings by dotted key
    search: dict[str, Any]  # lists and distributions, as written
    compare: dict[str, list[Any]]

    @property
    def shard_cache(self) -> Location | None:
        return self._location("shard_cache", self.grid.shard_cache) if self.grid.shard_cache else None

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return _training_defaults(self.methods)

    @cached_property
    def integer_keys(self) -> set[str]:
        sections = {"train": TrainConfig} | {name: cls.Config for name, cls in self.methods.items()}
        options = ((name, option) for name, section in sections.items() for option in fields(section))
        return {f"{name}.{option.name}" for name, option in options if option.type in (int, int | None)}

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        return {key: self.distribution(key, written) for key, written in self.search.items()}

    @cached_property
    def constraints(self) -> list[Expression]:
        return [*map(Expression, self.grid.sampling.constraints)]

    @property
    def is_random(self) -> bool:
        config = self.grid.sampling
        spreads = [own for own in self.distributions.values() if isinstance(own, Spread)]
        wants_draws = config.samples or config.method_ranges or any(not own.num for own in spreads)
        return bool(wants_draws) if config.mode == "auto" else config.mode == "random"

    def distribution(self, key: str, written: Any) -> Distribution:
        return parse_distribution(f"search.{key}", written, is_integer=key in self.integer_keys)

    def _location(self, key: str, text: str) -> Location:
        folders = self.settings.folders
        start = next(folders[own] for own in (key, *(f"{name}.{key}" for name in VARYING)) if own in folders)
        return user_location(key, text, start)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Experiment":
        """A dataset's own defaults give way to what the user wrote, but not to a preset."""
        written = {key: own for key, own in self.fixed.items() if self.settings.folders[key] != PRESETS}
        return replace(self, fixed=self.fixed | dict(defaults) | written)

    def resolved(self) -> dict[str, Any]:
        """Every key with its value, defaults included."""
        data = {"datasets": [own.plain() for own in self.data.datasets], "data_root": str(self.data.root)}
        varying = {"search": self.search, "compare": self.compare}
        return data | asdict(self.grid) | _nest(self.defaults | self.fixed) | varying

    def recipe(self, method: str, changes: Mapping[str, Any]) -> Recipe:
        nested = _nest(self.fixed | dict(changes))
        train = _parse(TrainConfig, nested.pop("train", {}), "train.")
        parsed = {
            name: vars(_parse(self.methods[name].Config, nested.pop(name), f"{name}.", names_in_full=False))
            for name in self.methods.keys() & nested.keys()
        }
        options = {cls.name: parsed[cls.name] for cls, _ in parse_methods(method) if cls.name in parsed}
        encoder = vars(_parse(EncoderConfig, nested, ""))
        if file := encoder["encoder_weights"]:
            encoder["encoder_weights"] = as_file("encoder_weights", self._location("encoder_weights", file))
        return Recipe(method=method, options=options, train=train, **encoder)


def parse_experiment(settings: Settings) -> Experiment:
    allow_imports_from({Path.cwd(), *settings.folders.values()} - {PRESETS})
    named = _as_names("methods", settings.values.get("methods", []))
    methods = dict(METHODS)
    for cls, _ in (found for text in named for found in parse_methods(text)):
        if methods.setdefault(cls.name, cls) is not cls:
            raise InputError(f"Two methods are called {cls.name}. Rename one.")
    training_keys = list(_training_defaults(methods))
    grid_keys = [*_defaults(GridConfig), *_defaults(AshaConfig, "asha."), *_defaults(WandbConfig, "wandb.")]
    sections = {key.rpartition(".")[0] for key in training_keys} - {""} | {*VARYING, *methods, "sampling"}

    grid, fixed = {}, {}
    varying: dict[str, dict[str, Any]] = {name: {} for name in VARYING}
    for key, value in settings.values.items():
        section, _, rest = key.partition(".")
        if key in DATA_KEYS:
            continue
        if key in grid_keys:
            grid[key] = _as_names(key, value) if key in LISTS_OF_NAMES else value
        elif key in training_keys:
            fixed[key] = value
        elif key in sections:
            # An empty `augment:` could mean either no augmentation or the default one.
            require(value in (None, {}) and "." not in key, key, value, "a section of keys and values")
        elif section in VARYING:
            require(
                rest not in (*grid_keys, *DATA_KEYS),
                section,
                rest,
                "over encoder, train or a method's options",
            )
            is_drawn = section == "search" and is_distribution(value)
            if (outer := rest.rpartition("."))[0] in training_keys:
                raise _not_a_distribution(section, outer[0], outer[2])
            require(is_drawn or (isinstance(value, list | tuple) and value), key, value, "a list of values")
            for name in [rest] if is_drawn else (name for own in value for name in varied({rest: own})):
                if name not in training_keys:
                    raise unknown(f"key in {section}", name, training_keys)
            varying[section][rest] = dict(value) if is_drawn else list(value)
        elif same_name := [known for known in training_keys + grid_keys if known.endswith(f".{key}")]:
            raise InputError(f"Unknown key {key!r}. Did you mean {same_name[0]!r}?")
        else:
            raise unknown("key", key, {*DATA_KEYS, *grid_keys, *training_keys, *VARYING})

    if both := varying["search"].keys() & varying["compare"].keys():
        raise InputError(f"{min(both)} is in both search and compare. Keep one.")
    experiment = Experiment(
        settings,
        parse_data_settings(settings),
        _parse(GridConfig, _nest(grid), ""),
        methods,
        fixed,
        **varying,
    )
    for own in [*experiment.distributions.values(), *experiment.constraints]:
        if isinstance(own, Expression) and (strangers := own.names - {*training_keys}):
            raise unknown("key in an expression", min(strangers), training_keys)
    return experiment


def _not_a_distribution(section: str, key: str, word: str) -> InputError:
    if section == "compare":
        return InputError(f"compare.{key} must be a list of values. A distribution belongs in search.")
    if word in (*KINDS, *SPREAD_OPTIONS):
        return InputError(f"Write a distribution whole, as in search.{key}={{uniform: [0, 1], step: 0.1}}.")
    return unknown(f"distribution of {key}", word, KINDS)


def _training_defaults(methods: Mapping[str, type[Method]]) -> dict[str, Any]:
    defaults = _defaults(EncoderConfig) | _defaults(TrainConfig, "train.")
    for name, method in methods.items():
        defaults |= _defaults(method.Config, f"{name}.")
    return defaults


def _defaults(section: Any, prefix: str = "") -> dict[str, Any]:
    """By dotted key."""
    defaults: dict[str, Any] = {}
    for option in fields(section):
        key = prefix + option.name
        defaults |= _defaults(option.type, f"{key}.") if is_dataclass(option.type) else {key: option.default}
    return defaults


def _as_names(key: str, value: Any) -> list[str]:
    """One name may stand for a list of one, and YAML reads a domain called 2019 as a number."""
    names = value if isinstance(value, list | tuple) else [value]
    require(not any(name is None or isinstance(name, list | dict) for name in names), key, value, "names")
    return [str(name).strip() for name in names]


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        inner = nested
        for section in sections:
            if section in flat:
                raise InputError(f"{section} and {key} are both set. Keep one.")
            inner = inner.setdefault(section, {})
        inner[name] = value
    return nested


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def _parse(
    section: type[Section], values: Mapping[str, Any], prefix: str, *, names_in_full: bool = True
) -> Section:
    try:
        # Strict JSON takes 2 for a float and a list for a tuple, but not true for a number.
        return _adapter(section).validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as error:
        problems = error.errors()
        for problem in problems:
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                raise cause if names_in_full else InputError(f"{prefix}{cause}") from None
        key, value = prefix.rstrip("."), values
        for part in problems[0]["loc"]:
            if isinstance(value, Mapping) and part in value:
                key, value = f"{key}.{part}".lstrip("."), value[str(part)]
        # A union reports each of its members; those that concern this key's value are the choices.
        same_key = [problem for problem in problems if key.rpartition(".")[2] in problem["loc"]]
        choices = dict.fromkeys(problem["msg"].removeprefix("Input should be ") for problem in same_key)
        expected = " or ".join(choices).replace("a valid array", "a list").replace("an object", "a section")
        raise InputError(f"{key} must be {expected}, but is {value!r}.") from None
