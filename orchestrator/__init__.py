"""Runs leave-one-domain-out grids of `ssel` trainings on Ray."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssel.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["InputError", "run"]


def run(
    experiment: str | Path | Mapping[str, Any],
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
) -> "pd.DataFrame":
    """Run or resume an experiment, as `ssel run` does, and return the rows of `results.csv`.

    `experiment` is a preset's name, a YAML file or a mapping of the same keys. `overrides` are
    `KEY=VALUE` strings or a mapping. Bad input raises `InputError`; a failed trial is a row.
    """
    # Imported here, so that `ssel --help` and `ssel status` load neither PyTorch nor Ray.
    from orchestrator.commands.run import run_experiment

    return run_experiment(experiment, overrides, out, address)
