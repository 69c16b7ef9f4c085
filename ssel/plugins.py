"""Code of the user's that a recipe names as `package.module:name`."""

import hashlib
import inspect
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ssel.errors import InputError


@dataclass(frozen=True)
class Plugin:
    """Carries the object and its hash, so that a worker needs no file of the user's."""

    path: str
    loaded: Any
    source: str  # a hash of its module's code, which is part of a trial's identity


@cache
def installed(group: str) -> dict[str, str]:
    """The import path for each name in an entry-point group."""
    paths: dict[str, str] = {}
    for entry in entry_points(group=group):
        if paths.setdefault(entry.name, entry.value) != entry.value:
            raise InputError(
                f"Both {paths[entry.name]} and {entry.value} are installed as {entry.name}. Remove one."
            )
    return paths


def load_plugin(path: str) -> Plugin:
    try:
        loaded = EntryPoint(path, path, "").load()
    except Exception as error:  # importing runs the user's code
        raise InputError(f"Cannot load {path}: {type(error).__name__}: {error}") from error
    return Plugin(path, loaded, _source_hash(loaded))


@cache
def _source_hash(loaded: Any) -> str:
    """Taken once, since the file may be edited while the code that was imported still runs."""
    try:
        text = inspect.getsource(sys.modules[loaded.__module__])
    except (OSError, TypeError, AttributeError, KeyError):
        raise InputError(
            f"The source of {loaded} cannot be read, so a change to it would go unseen. Put it in a .py file."
        ) from None
    return hashlib.sha256(text.encode()).hexdigest()[:16]
