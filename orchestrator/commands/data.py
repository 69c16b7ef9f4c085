"""`ssel data check` and `ssel data prepare`."""

from collections.abc import Sequence

from orchestrator.console import say
from orchestrator.data.config import DATA_KEYS, parse_data_settings
from orchestrator.data.copies import how_to_get
from orchestrator.data.datasets import find_datasets
from orchestrator.planning.folds import find_folds
from orchestrator.settings.reading import Settings, is_experiment, read_settings
from ssel.errors import InputError


def check(dataset: str, overrides: Sequence[str]) -> None:
    from orchestrator.data.audit import audit

    settings = _settings(dataset, overrides)
    if is_experiment(dataset) or settings.values.keys() - {*DATA_KEYS}:
        from orchestrator.planning.experiment import parse_experiment

        grid = parse_experiment(settings).grid
        sources, targets = grid.sources, grid.targets
    else:
        sources, targets = ("rest",), ("all",)
    data = parse_data_settings(settings)
    for found in (datasets := find_datasets(data.datasets, data.root)):
        if not found.found and found.benchmark:
            advice = f"`ssel data prepare {found.benchmark.name}` downloads it. " * bool(
                found.benchmark.download
            )
            raise InputError(
                f"{found.name} is not in {data.root}. {advice}{how_to_get(found.benchmark, data.root)}"
            )
        audit(found)
    find_folds(sources, targets, datasets)


def prepare(dataset: str, overrides: Sequence[str], address: str | None) -> None:
    from orchestrator.planning.draft import make_plan
    from orchestrator.planning.experiment import parse_experiment
    from orchestrator.training.shared_folders import Cluster

    plan = make_plan(parse_experiment(_settings(dataset, overrides)), need_data=True)
    for line in plan.data_notes():
        say(line)
    with Cluster(address, {"shard_cache": plan.shard_cache}) as cluster:
        for name, by_side in plan.prepare(cluster.decode).items():
            for side, domains in by_side.items():
                images, shards = (
                    sum(len(getattr(own, key)) for own in domains.values()) for key in ("rows", "shards")
                )
                say(f"{name}: {images:,} images at up to {side} px, in {shards:,} shards")
    say(f"Shards: {plan.shard_cache}")


def _settings(dataset: str, overrides: Sequence[str]) -> Settings:
    return read_settings(dataset if is_experiment(dataset) else {"datasets": [dataset]}, overrides)
