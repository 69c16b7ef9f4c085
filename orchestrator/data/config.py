"""An entry of `datasets`, and the keys that say how it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.data.columns import HEADERS
from orchestrator.settings.reading import Settings
from orchestrator.storage import Location, user_location
from ssel.errors import InputError, require, unknown

READING_KEYS = ("class_map", "columns", "image_root", "splits")  # for all datasets, or inside one's entry
ENTRY_KEYS = ("path", "name", "domains", *READING_KEYS)
DATA_KEYS = ("datasets", "data_root", *READING_KEYS)
DEFAULT_ROOT = "~/data"
SPLIT_RULES = ("auto", "official", "random")


@dataclass(frozen=True, kw_only=True)
class DatasetConfig:
    path: str = ""  # or a known name
    start: Path = Path()  # of a relative path
    name: str | None = None
    domains: Mapping[str, Any] | None = None  # Dataset objects, in place of a path
    class_map: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    image_root: Location | None = None
    splits: str = "auto"

    def plain(self) -> str | dict[str, Any]:
        """For the run's record."""
        values = {
            key: getattr(self, key) for key in ENTRY_KEYS if getattr(self, key) not in (None, "", {}, "auto")
        }
        if self.domains:
            values["domains"] = {name: type(own).__name__ for name, own in self.domains.items()}
        return self.path if list(values) == ["path"] else values


@dataclass(frozen=True)
class DataSettings:
    datasets: list[DatasetConfig]
    root: Location  # of the known names


def parse_data_settings(settings: Settings) -> DataSettings:
    values, folders = settings.values, settings.folders
    if "datasets" not in values:
        raise InputError("The experiment names no datasets. Add `datasets: [pacs]`, or a folder's path.")
    root = values.get("data_root", DEFAULT_ROOT)
    require(isinstance(root, str | Path), "data_root", root, "a path")
    common = DatasetConfig(start=folders["datasets"])
    for key in values.keys() & READING_KEYS:
        common = _with(common, key, values[key], folders[key])
    entries = values["datasets"] if isinstance(values["datasets"], list | tuple) else [values["datasets"]]
    datasets = [_parse_entry(entry, common) for entry in entries]
    plain = [dataset.plain() for dataset in datasets]
    require(
        plain and all(plain.count(own) == 1 for own in plain),
        "datasets",
        plain,
        "a list with no repeat, not empty",
    )
    return DataSettings(datasets, user_location("data_root", root, folders.get("data_root", Path())))


def _parse_entry(entry: Any, config: DatasetConfig) -> DatasetConfig:
    if not isinstance(entry, Mapping):
        entry = {"path": entry}
    elif entry and all(map(_is_dataset, entry.values())) and "domains" not in entry:
        entry = {"domains": entry}
    for key, value in entry.items():
        config = _with(config, str(key).strip().lower(), value, config.start)
    if bool(config.path) == bool(config.domains):
        raise InputError("Each entry of datasets needs a path or a known name, as in `- path: photos`.")
    return config


def _with(config: DatasetConfig, key: str, value: Any, start: Path) -> DatasetConfig:
    if key not in ENTRY_KEYS:
        raise unknown("key in an entry of datasets", key, ENTRY_KEYS)
    if value is None:
        return replace(config, **{key: getattr(DatasetConfig(), key)})
    if key in ("path", "name", "image_root", "splits"):
        require(isinstance(value, str | Path | int) and str(value).strip(), f"datasets: {key}", value, "text")
        value = str(value).strip()
    else:
        require(isinstance(value, Mapping), key, value, "a mapping")
        value = {str(name).strip(): own for name, own in value.items()}
    if key == "image_root":
        value = user_location(key, value, start)
    elif key == "splits":
        require((value := value.lower()) in SPLIT_RULES, key, value, "auto, official or random")
    elif key == "columns":
        value = {role.lower(): str(name) for role, name in value.items()}
        for role in value.keys() - HEADERS.keys():
            raise unknown("key in columns", role, HEADERS)
    elif key == "domains":
        require(
            all(map(_is_dataset, value.values())), key, list(value), "names of Dataset objects, in Python"
        )
    return replace(config, **{key: value})


def _is_dataset(value: Any) -> bool:
    is_sequence = hasattr(value, "__getitem__") or hasattr(value, "__iter__")
    return is_sequence and not isinstance(value, str | Mapping)
