"""Small exported models, and the commands in this process."""

import csv
import io
import json

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from orchestrator.cli import app
from ssel.classifier import Classifier
from ssel.model_card import ModelCard
from tests.end_to_end.commands import CHECKOUT

STORED = CHECKOUT / "tests" / "stored"
CLASSES = ["=1+1", "<b>x</b>", 'a_b & 5%, "c"']


def untrained(encoder="small_cnn", image_size=16, **fields):
    """With batch norms that have seen data, so that folding them changes the weights."""
    torch.manual_seed(0)
    card = {"classes": CLASSES, "kept_side": image_size + 4, "predictor": "ssel"} | fields
    model = Classifier(ModelCard(encoder=encoder, image_size=image_size, **card)).train()
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.normal_(0, 0.2)
        model(torch.rand(4, 3, image_size, image_size))
    return model.eval()


def with_card(path, to, **changes):
    with safe_open(path, "pt") as file:
        card = json.loads(file.metadata()["ssel"])
    save_file(load_file(path), to, {"ssel": json.dumps(card | changes)})
    return to


def invoke(*arguments, expect=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def accuracies(shown):
    return [
        float(cell) for line in shown.splitlines() if line.startswith("accuracy") for cell in line.split()[1:]
    ]
