"""An experiment file and its overrides, read into one flat mapping such as `{"train.lr": 0.01}`."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orchestrator.settings.distributions import is_distribution
from orchestrator.storage import user_path
from orchestrator.text import read_text
from ssel.errors import InputError, unknown

PRESETS = Path(__file__).parents[1] / "presets"
VARYING = ("search", "compare")
# Their values are the user's names, kept as written.
NAMES = ("datasets", "sources", "targets", "class_map", "columns")
ENCODER_KEYS = ("encoder", "pretrained", "encoder_weights")  # the training keys outside any section
AUGMENTATIONS = ("crop", "flip", "color", "grey")
STRONGER_AUGMENTATIONS = ("rotate", "tone", "erase")

Source = str | Path | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    name: str
    values: dict[str, Any]
    folders: dict[str, Path]  # by key: the folder that its relative paths start from


class _Loader(yaml.SafeLoader):
    """YAML as people mean it: `1e-2` is a number, `010` is ten, and a repeated key is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = []
        for key, value in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.append(key.value)
            if str(key.value).strip().lower() in NAMES:
                _keep_as_text(value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d{3})*", node.value) else node.value


def _keep_as_text(node: yaml.Node) -> None:
    """YAML would read a class called no as false, and a domain called 007 as 7."""
    if isinstance(node, yaml.ScalarNode):
        node.tag = node.tag if node.value in ("", "null", "~") else "tag:yaml.org,2002:str"
    else:
        for inner in node.value:
            for part in inner if isinstance(inner, tuple) else [inner]:
                _keep_as_text(part)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"\d+$"), list("0"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_settings(source: Source, overrides: Overrides = ()) -> Settings:
    if isinstance(source, Mapping):
        name, folder, document = "experiment", Path.cwd(), source
    else:
        path = _find(str(source))
        name, folder, document = path.stem, path.absolute().parent, _read(path)
    values = flatten(document)
    folders = dict.fromkeys(values, folder)
    for key, value in overrides.items() if isinstance(overrides, Mapping) else _split(overrides):
        changed = flatten({key: value})
        if key in VARYING:
            values = {old: kept for old, kept in values.items() if not old.startswith(f"{key}.")}
        for new, own in changed.items():
            if own in (None, {}) and new not in VARYING and any(old.startswith(f"{new}.") for old in values):
                raise InputError(f"{new} is a section, and cannot be emptied. Override its keys one by one.")
            values = {old: kept for old, kept in values.items() if not _replaces(new, old)}
        values |= changed
        folders |= dict.fromkeys(changed, Path.cwd())
    return Settings(name, values, folders)


def over_preset(settings: Settings, preset: str) -> Settings:
    """The preset fills in what the settings leave open."""
    below = read_settings(preset)
    return Settings(settings.name, below.values | settings.values, below.folders | settings.folders)


def is_experiment(text: str) -> bool:
    return text.lower().endswith((".yaml", ".yml")) or text in (path.stem for path in PRESETS.glob("*.yaml"))


def _find(source: str) -> Path:
    presets = {path.stem: path for path in PRESETS.glob("*.yaml")}
    if source in presets:
        return presets[source]
    path = user_path(source)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no experiment file {path.absolute()}.")
    raise unknown("experiment file or preset", source, presets)


def _read(path: Path) -> Mapping[str, Any]:
    try:
        document = _parse(read_text(path), str(path), is_file=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, such as `datasets: [pacs]`.")
    return document


def _parse(text: str, origin: str, *, is_file: bool = False, is_names: bool = False) -> Any:
    try:
        node = (loader := _Loader(text.replace("\xa0", " "))).get_single_node()
        if node and is_names:
            _keep_as_text(node)
        return loader.construct_document(node) if node else None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and is_file else ""
        raise InputError(f"Cannot read {origin}{line}: {error.problem}.") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"Cannot read {origin}: it is not text ({error.reason}).") from error
    except Exception as error:  # each of YAML's tags fails in its own way
        raise InputError(f"Cannot read {origin}: {error}.") from error


def _split(overrides: Sequence[str]) -> list[tuple[str, Any]]:
    pairs = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not (key and equals and text.strip()):
            raise InputError(f"An override is KEY=VALUE, such as train.epochs=2, but got {override!r}.")
        pairs.append(
            (key.strip(), _parse(text, f"the override {override!r}", is_names=key.strip().lower() in NAMES))
        )
    return pairs


def flatten(section: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in section.items():
        key = prefix + str(name).strip().lower()
        if key == "train.augment" and isinstance(value, bool):
            value = dict.fromkeys(AUGMENTATIONS, value) | dict.fromkeys(STRONGER_AUGMENTATIONS, False)
        is_section = isinstance(value, Mapping) and value and key not in NAMES
        # `search.ema: {uniform: ...}` is a section, and `search.ema.decay: {uniform: ...}` a distribution.
        is_key = key.count(".") > 1 or key.removeprefix("search.") in ENCODER_KEYS
        is_section = is_section and not (key.startswith("search.") and is_key and is_distribution(value))
        inner = flatten(value, f"{key}.") if is_section else {key: value}
        if repeated := flat.keys() & inner.keys():
            raise InputError(f"{min(repeated)} is set twice.")
        flat |= inner
    return flat


def varied(choice: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key. A value of a whole section, such as `ssel`, sets several keys together."""
    return {key: value for key, value in flatten(choice).items() if value != {}}


def _replaces(new: str, old: str) -> bool:
    """`asha=false` ends `asha.grace_epochs`, and `ssel.heads=3` ends a search over `ssel.heads`."""
    if new.startswith(f"{old}.") or old.startswith(f"{new}."):
        return True
    section, _, rest = new.partition(".")
    return old in [f"{varying}.{rest if section in VARYING else new}" for varying in VARYING]
