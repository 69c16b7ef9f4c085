"""Plugins in the user's own files: found beside the experiment, and sent to workers by value."""

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from ssel.recipe import Recipe


def allow_imports_from(folders: Iterable[Path]) -> None:
    """Last in the path, so that no file of the user's hides a library."""
    sys.path += sorted({str(folder) for folder in folders} - {*sys.path})


def send_by_value(recipes: Iterable[Recipe]) -> None:
    """An installed package is expected on every node. Other modules travel with the trials."""
    from ray import cloudpickle

    objects = [
        own
        for recipe in recipes
        for own in (
            *(found.cls for found in recipe.methods if found.source),
            recipe.encoder_plugin and recipe.encoder_plugin.loaded,
        )
        if own
    ]
    for package in {own.__module__.partition(".")[0] for own in objects} - {"__main__", "ssel"}:
        file = getattr(sys.modules[package], "__file__", None) or ""
        if not file.startswith(sysconfig.get_path("purelib")):
            cloudpickle.register_pickle_by_value(sys.modules[package])
