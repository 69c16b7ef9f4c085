"""Which recipe lies beneath an experiment's own keys."""

from pathlib import Path
from typing import get_args

from orchestrator.data.config import DataSettings
from orchestrator.data.known import benchmark_named
from orchestrator.planning.grid_config import RecipePreset
from orchestrator.settings.reading import PRESETS, Settings
from ssel.errors import InputError

DEFAULT_RECIPE = "fast"


def choose_recipe(
    wanted: str, settings: Settings, training_keys: list[str], data: DataSettings
) -> tuple[str, str | None]:
    """The recipe, and a line that says why if nothing named it."""
    if any(settings.folders.get(key) == PRESETS for key in training_keys):
        if wanted not in ("auto", settings.name if settings.name in get_args(RecipePreset) else "paper"):
            raise InputError(
                f"The preset {settings.name} has training settings of its own, which would hide "
                f"recipe: {wanted}. Run `{'full_grid' if wanted == 'paper' else wanted}` in its place."
            )
        return "paper", None  # which adds nothing
    if wanted != "auto":
        return wanted, None
    # A rate or an encoder that was chosen for the defaults could train badly under another recipe.
    if "methods" in settings.values or training_keys:
        key = "methods" if "methods" in settings.values else training_keys[0]
        return "paper", f"recipe: paper, since {key} is set. recipe={DEFAULT_RECIPE} takes far less training."
    for dataset in data.datasets:
        if (benchmark := benchmark_named(Path(dataset.path).name)) and benchmark.defaults:
            return (
                "paper",
                f"recipe: paper, since {benchmark.name} tests what {DEFAULT_RECIPE} would augment away.",
            )
    return DEFAULT_RECIPE, f"recipe: {DEFAULT_RECIPE}. Set it yourself to keep it beside other training keys."
