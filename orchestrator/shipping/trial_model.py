"""Puts a finished trial's whole model together from the run folder."""

import json
from dataclasses import replace
from os import fspath
from pathlib import Path
from typing import Any
from unittest.mock import patch

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.console import say
from orchestrator.data.class_map import Rule, rules_of
from orchestrator.data.known import benchmark_named
from orchestrator.planning.user_code import allow_imports_from
from orchestrator.state.grid import Grid, TrialState
from orchestrator.state.records import FORMAT, RunRecord
from orchestrator.storage import Location, as_file, user_location
from ssel.classifier import CPU, Classifier
from ssel.config import TrainConfig
from ssel.encoders import build_encoder, weights_identity
from ssel.errors import InputError
from ssel.files import check_format
from ssel.images import kept_side
from ssel.model_card import ModelCard
from ssel.recipe import Recipe
from ssel.registry import METHODS, find_method


def trial_model(grid: Grid, trial: TrialState, encoder_weights: str | None, named: str | None) -> Classifier:
    """`named` is the weights file in the trial's settings, and `encoder_weights` is where it is now."""
    allow_imports_from([Path.cwd()])
    path, settings = grid.folder.trial(trial.id).model, trial.record.settings
    classes, weights = _read(path)
    model = Classifier(_card(grid.run, trial, classes))
    if model.card.is_frozen:
        weights = _behind(_frozen_weights(settings, encoder_weights or named), weights)
    elif encoder_weights:
        raise InputError(f"--encoder-weights is for a frozen encoder, and trial {trial.id} trained its own.")
    model.take_weights(weights, path)
    if (vote := weights.get("predictor.vote")) is not None:
        model.card = replace(model.card, vote_weights=vote.tolist())
    return model


def _read(path: Location) -> tuple[list[str], dict[str, Tensor]]:
    try:
        with safe_open(local := fspath(as_file("A trial's model", path)), "pt") as file:
            check_format(path, int(file.metadata()["format"]), FORMAT)
            return json.loads(file.metadata()["classes"]), load_file(local)
    except (SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a trial's model: {error}") from error


def _card(run: RunRecord, trial: TrialState, classes: list[str]) -> ModelCard:
    record, bracket, train = trial.record, trial.bracket, trial.record.settings["train"]
    predictor, options = _predictor(run, record.settings["methods"])
    return ModelCard(
        classes=classes,
        image_size=train["image_size"],
        kept_side=kept_side(train["image_size"], train["augment"]["crop"]),
        encoder=record.settings["encoder"],
        is_frozen=train.get("freeze_encoder", False),
        averages_flips=train["augment"]["flip"] == "always",
        predictor=predictor,
        predictor_options=options,
        domains=len(bracket.sources),
        precision=record.runtime["precision"],
        class_map=[[*rule] for rule in _class_rules(run, bracket.dataset)],
        origin={
            "trial": trial.id,
            "dataset": bracket.dataset,
            "method": bracket.method.partition(" (")[0],  # the compared values may be paths
            "selection": bracket.selection,
            "val_acc": record.val_acc,
            "test_acc": {target: score.test_acc for target, score in record.scores.items()},
            "settings": record.settings,
            "versions": record.runtime["versions"],
        },
    )


def _predictor(run: RunRecord, methods: list[dict[str, Any]]) -> tuple[str, dict[str, Any]]:
    """The one method that leaves a trace in the model. Plugins are imported only if it may be one of them."""
    for method in sorted(methods, key=lambda own: "source" in own):
        name = _plugin_path(run, method) if "source" in method else method["name"]
        cls = find_method(name).cls
        if cls.uses("predictor", cls.Config(**method["options"])):
            return name, method["options"]
    return "erm", {}


def _plugin_path(run: RunRecord, method: dict[str, Any]) -> str:
    """A trial records a plugin's name, and only the experiment says where it came from."""
    paths = {part.strip() for row in run.experiment["methods"] for part in row.split("+")}
    problem = f"No plugin of the run is called {method['name']} any more"
    for path in sorted(own for own in paths if own.lower() not in METHODS):
        try:
            found = find_method(path)
        except InputError as error:
            problem = str(error).rstrip(".")
            continue
        if found.cls.name == method["name"]:
            if found.source != method["source"]:
                say(f"The file of {path} has changed since this trial. Check the model with ssel evaluate.")
            return path
    raise InputError(f"{problem}. Export from the folder that holds the plugin, or set PYTHONPATH.")


def _class_rules(run: RunRecord, dataset: str) -> list[Rule]:
    """With these, the folders that the run read can be scored under the names that they have on disk."""
    entry = run.experiment["datasets"][[*run.datasets].index(dataset)]
    benchmark = benchmark_named(run.benchmarks.get(dataset, ""))
    numbered = enumerate(benchmark.class_numbers if benchmark else ())
    own = rules_of(entry.get("class_map", {})) if isinstance(entry, dict) else []
    return [(None, str(number), name) for number, name in numbered] + own


def _frozen_weights(settings: dict[str, Any], file: str | None) -> dict[str, Tensor]:
    """A trial does not store them. They come from where the run took them, and must be the same."""
    advice = "Name the file that the trial used with --encoder-weights."
    if file and not (path := user_location("--encoder-weights", file)).is_file():
        raise InputError(f"The frozen encoder's weights are not at {path}. {advice}")
    choice = Recipe(
        encoder=settings["encoder"],
        encoder_weights=as_file("--encoder-weights", path) if file else None,
        train=TrainConfig(image_size=settings["train"]["image_size"]),
    ).encoder_choice
    try:
        # Left alone, the hub's client asks its server even about a file that it has cached.
        with patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
            identity = weights_identity(choice)
    except InputError:
        if file or choice.plugin:
            raise
        say(f"The weights of {choice.name} are not on this machine, so they are downloaded.")
        identity = weights_identity(choice)
    if identity != settings["weights"]:
        advice = "Restore its file and weights." if choice.plugin else advice
        raise InputError(
            f"{file or choice.name} is not the frozen encoder that the trial learned from. {advice}"
        )
    return build_encoder(choice, CPU).state_dict()


def _behind(frozen: dict[str, Tensor], trained: dict[str, Tensor]) -> dict[str, Tensor]:
    """The trial's own encoder is the neck, which becomes the second of two."""
    return {f"encoder.0.encoder.{name}": tensor for name, tensor in frozen.items()} | {
        f"encoder.1.{name.removeprefix('encoder.')}" if name.startswith("encoder.") else name: tensor
        for name, tensor in trained.items()
    }
