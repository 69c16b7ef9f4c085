"""What a run cost, and what reproduces it."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass

import yaml

from orchestrator.report.study import Run, Study, method_names
from orchestrator.report.terminal import notes
from orchestrator.state.grid import Grid
from orchestrator.wording import some

SHARED_SECTIONS = ("train", "asha", "sampling", "search", "compare", "wandb")


@dataclass(frozen=True)
class Provenance:
    name: str
    state: str
    counts: str
    notes: list[str]
    command: str
    settings: str
    versions: dict[str, str]
    hardware: dict[str, int]  # how many trials ran on each
    domains: list[tuple[str, str, int, int, str]]  # dataset, domain, images, classes, fingerprint


def provenance(run: Run) -> Provenance:
    grid, record = run.grid, run.grid.run
    runtimes = [trial.record.runtime for trial in grid.trials() if trial.record.runtime]
    versions = [record.versions, *(own.get("versions", {}) for own in runtimes)]
    hardware = "{device}, {precision}, threads: {threads}, workers: {workers}"
    failures = [f"Failed: {some(map(str, own), 3)}. {own[0].error}" for own in grid.failures()]
    return Provenance(
        name=run.name,
        state="Complete" if grid.is_closed else f"Partial, {grid.share_done:.0%} done",
        counts=grid.counts(),
        notes=[*map(_without_home, notes(grid) + failures + grid.folder.stop_lines())],
        command=_without_home(record.command or ""),
        settings=_settings(grid),
        # Trials that were resumed after an upgrade, or ran on other nodes, may have had other versions.
        versions={
            name: ", ".join(dict.fromkeys(own[name] for own in versions if name in own))
            for name in record.versions
        },
        hardware=Counter(map(hardware.format_map, runtimes)),
        domains=[
            (dataset, name, sum(own.class_counts.values()), len(own.class_counts), own.fingerprint)
            for dataset, domains in record.datasets.items()
            for name, own in domains.items()
        ],
    )


def _without_home(text: str) -> str:
    """A page gets passed on, and the home folder's path names its writer."""
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111
    forms = "|".join(map(re.escape, {home, os.path.realpath(home)}))
    return re.sub(rf"(?<![\w./-])({forms})(?![\w.-])", "~", text) if home.startswith("/") else text


def _settings(grid: Grid) -> str:
    """Without the options of methods that the run does not use."""
    used = {*SHARED_SECTIONS}.union(*(method_names(bracket.method) for bracket in grid.run.brackets))
    plain = json.loads(_without_home(json.dumps(grid.run.experiment, default=str, ensure_ascii=False)))
    shown = {key: value for key, value in plain.items() if key in used or not isinstance(value, dict)}
    return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None)


@dataclass(frozen=True)
class Compute:
    trials: int
    pruned: int
    epochs: int
    saved_epochs: int
    seconds: float

    @property
    def saved_share(self) -> float:
        return self.saved_epochs / max(self.epochs + self.saved_epochs, 1)

    @property
    def duration(self) -> str:
        minutes = self.seconds / 60
        if minutes >= 60:
            return f"{minutes / 60:,.1f} h"
        return f"{minutes:.1f} min" if minutes >= 1 else f"{self.seconds:.0f} s"


def compute(study: Study) -> Compute:
    trials = {(own.run, own.trial.id): own.trial for row in study.trained for own in row.results}.values()
    pruned = [trial for trial in trials if trial.verdict.status == "pruned" and trial.bracket.rungs]
    records = [own.record for trial in trials for own in (trial, *trial.inner)]
    return Compute(
        trials=len(trials),
        pruned=len(pruned),
        epochs=sum(len(record.val_curve) for record in records),
        saved_epochs=sum(trial.planned.epochs - len(trial.record.val_curve) for trial in pruned),
        seconds=sum(record.seconds for record in records),
    )
