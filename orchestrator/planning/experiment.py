"""The validated experiment: which keys exist, their types and their defaults."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.data.config import DATA_KEYS, DataSettings, parse_data_settings
from orchestrator.planning.grid_config import AshaConfig, GridConfig, WandbConfig
from orchestrator.planning.recipe_choice import choose_recipe
from orchestrator.planning.sections import nest, parse_section, section_defaults
from orchestrator.planning.user_code import allow_imports_from
from orchestrator.settings.distributions import (
    KINDS,
    SPREAD_OPTIONS,
    Distribution,
    Spread,
    is_distribution,
    parse_distribution,
)
from orchestrator.settings.expressions import Expression
from orchestrator.settings.reading import PRESETS, VARYING, Settings, over_preset, varied
from orchestrator.storage import Location, as_file, user_location
from ssel.config import TrainConfig
from ssel.errors import InputError, require, unknown
from ssel.method import Method
from ssel.recipe import Recipe
from ssel.registry import METHODS, parse_methods

LISTS_OF_NAMES = ("sources", "targets", "methods", "sampling.constraints")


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
    recipe_note: str | None = None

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
        return data | asdict(self.grid) | nest(self.defaults | self.fixed) | varying

    def recipe(self, method: str, changes: Mapping[str, Any]) -> Recipe:
        nested = nest(self.fixed | dict(changes))
        train = parse_section(TrainConfig, nested.pop("train", {}), "train.")
        parsed = {
            name: vars(
                parse_section(self.methods[name].Config, nested.pop(name), f"{name}.", names_in_full=False)
            )
            for name in self.methods.keys() & nested.keys()
        }
        options = {cls.name: parsed[cls.name] for cls, _ in parse_methods(method) if cls.name in parsed}
        encoder = vars(parse_section(EncoderConfig, nested, ""))
        if file := encoder["encoder_weights"]:
            encoder["encoder_weights"] = as_file("encoder_weights", self._location("encoder_weights", file))
        return Recipe(method=method, options=options, train=train, **encoder)


def parse_experiment(settings: Settings) -> Experiment:
    """With the preset that its `recipe` names beneath it."""
    written = _parse_as_written(settings)
    training_keys = [
        *written.fixed,
        *(f"search.{key}" for key in written.search),
        *(f"compare.{key}" for key in written.compare),
    ]
    recipe, note = choose_recipe(written.grid.recipe, settings, training_keys, written.data)
    chosen = written if recipe == "paper" else _parse_as_written(over_preset(settings, recipe))
    return replace(chosen, recipe_note=note)


def _parse_as_written(settings: Settings) -> Experiment:
    allow_imports_from({Path.cwd(), *settings.folders.values()} - {PRESETS})
    named = _as_names("methods", settings.values.get("methods", []))
    methods = dict(METHODS)
    for cls, _ in (found for text in named for found in parse_methods(text)):
        if methods.setdefault(cls.name, cls) is not cls:
            raise InputError(f"Two methods are called {cls.name}. Rename one.")
    training_keys = list(_training_defaults(methods))
    grid_keys = [
        *section_defaults(GridConfig),
        *section_defaults(AshaConfig, "asha."),
        *section_defaults(WandbConfig, "wandb."),
    ]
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
        parse_section(GridConfig, nest(grid), ""),
        methods,
        fixed,
        varying["search"],
        varying["compare"],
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
    defaults = section_defaults(EncoderConfig) | section_defaults(TrainConfig, "train.")
    for name, method in methods.items():
        defaults |= section_defaults(method.Config, f"{name}.")
    return defaults


def _as_names(key: str, value: Any) -> list[str]:
    """One name may stand for a list of one, and YAML reads a domain called 2019 as a number."""
    names = value if isinstance(value, list | tuple) else [value]
    require(not any(name is None or isinstance(name, list | dict) for name in names), key, value, "names")
    return [str(name).strip() for name in names]
