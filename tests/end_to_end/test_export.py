"""From a real run to a file, and from that file and the original images back to the run's numbers."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from ssel import load
from ssel.registry import METHODS
from tests.end_to_end.commands import read_csv, results, ssel, write_experiment
from tests.samples import write_dataset
from tests.shipping.models import STORED, accuracies, invoke

# Runs commands where Ray cannot be imported and no connection can be made.
ALONE = """
import json, sys
sys.modules["ray"] = None
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("a connection was tried")
sys.addaudithook(refuse)
from orchestrator.cli import app
for command in json.loads(sys.argv[1]):
    assert not app(command, standalone_mode=False)
"""
PLUGINS = """
import torch, ssel
from ssel.network import LinearPredictor

class Turned(LinearPredictor):
    def forward(self, encoded):
        return super().forward(encoded.change(torch.neg))

class Head(ssel.Method):
    name = "head"
    def predictor(self):
        return Turned(self.shapes)

class Small(ssel.Penalty):
    name = "small"
    def penalty(self, p, network):
        return {"logits": 0.01 * p.prediction.logits.square().mean()}

def encoder():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3, 2), torch.nn.BatchNorm2d(16), torch.nn.ReLU())
"""


def in_fresh_process(commands, cwd):
    arguments = [sys.executable, "-c", ALONE, json.dumps(commands, default=str)]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_answers(answers, trial_folder, target):
    """Image by image, since two wrong models may well have the same accuracy."""
    outputs, rows = load_file(trial_folder / "outputs.safetensors"), read_csv(answers)
    confidences = outputs[f"test/{target}/logits"].softmax(dim=1).max(dim=1).values.tolist()
    by_key = dict(zip(outputs[f"test/{target}/keys"].tolist(), confidences, strict=True))
    digests = (hashlib.sha256(Path(path).read_bytes()) for path in rows.path)
    expected = [by_key[int.from_bytes(own.digest()[:8], signed=True)] for own in digests]
    assert len(rows) == len(confidences) and rows.confidence.tolist() == pytest.approx(expected, abs=1e-4)


def write_photographs(root):
    """JPEGs of mixed shapes, some larger than the side that is kept."""
    rng = np.random.default_rng(0)
    for path in [*write_dataset(root, noise=90).glob("*/*/*")]:
        Image.open(path).resize(rng.integers(24, 200, 2).tolist()).save(path.with_suffix(".jpg"))
        path.unlink()


def test_an_export_repeats_the_held_out_accuracy_with_unreadable_files_and_an_unseen_class(
    finished_run, tmp_path
):
    rows = results(finished_run.out).query("selected and method == 'ssel' and seed == 0 and target != 'b'")
    commands = []
    for row in rows.itertuples():
        commands.append(["export", finished_run.out, "--trial", row.trial[:8], "--to", "m.safetensors"])
        commands.append(["evaluate", "m.safetensors", finished_run.out.parent / row.dataset / row.target])
    assert len(rows) == 4 and accuracies(in_fresh_process(commands, tmp_path)) == [
        round(own, 4) for own in rows.test_acc
    ]


def test_the_choice_of_a_trial_is_the_users_and_shows_no_held_out_score(finished_run, tmp_path):
    out, rows = finished_run.copy_to(tmp_path), results(finished_run.out)
    command = "export", out, "--to", tmp_path / "m.onnx"
    listing = invoke(*command, expect=2).stderr
    assert "--trial" in listing and [own in listing for own in rows.trial] == rows.selected.tolist()
    for path in out.glob("trials/*/trial.json"):
        record = json.loads(path.read_text())
        for score in record["scores"].values():
            score["test_acc"] = 1 - score["test_acc"]
        path.write_text(json.dumps(record))
    assert invoke(*command, expect=2).stderr == listing

    gone, cut = rows.trial[rows.selected][:2]
    (out / "trials" / gone / "model.safetensors").unlink()
    (out / "trials" / cut / "model.safetensors").write_bytes(b"cut")
    pruned = rows.trial[rows.status == "pruned"].iloc[0]
    for trial, cause in {pruned: "is pruned", gone: "keep_models", cut: "damaged", "../x": "Unknown"}.items():
        assert cause in invoke(*command, "--trial", trial, expect=2).stderr
    assert not (tmp_path / "m.onnx").exists()


def test_a_wrong_place_is_refused(tmp_path):
    run = shutil.copytree(STORED / "v1" / "run", tmp_path / "run")
    (own,) = run.glob("trials/*/model.safetensors")
    for folder, to, cause in [
        (run, tmp_path / "m.pt", ".safetensors or .onnx"),
        (run, own, "could replace a record"),
        (tmp_path, tmp_path / "m.onnx", "holds no run"),
    ]:
        assert cause in invoke("export", folder, "--to", to, expect=2).stderr


def check_both_formats(folder, rows, *options):
    files = [(row, f"{row.trial}.{kind}") for row in rows.itertuples() for kind in ("safetensors", "onnx")]
    in_fresh_process([["export", "out", "--trial", row.trial, "--to", name] for row, name in files], folder)
    commands = [["evaluate", name, "data/c", "--out", f"{name}.csv", *options] for _, name in files]
    assert accuracies(in_fresh_process(commands, folder)) == [round(row.test_acc, 4) for row, _ in files]
    for row, name in files:
        check_answers(folder / f"{name}.csv", folder / "out" / "trials" / row.trial, "c")


def run_grid(folder, **settings):
    train = {"epochs": 2, "batch_size": 8, "image_size": 32, "lr": 0.02} | settings.pop("train", {})
    fixed = {"datasets": ["data"], "targets": ["c"], "search": {}, "precision": "fp32", "wandb": False}
    ssel("run", write_experiment(folder, train=train, **fixed | settings), "--out", folder / "out")
    return results(folder / "out")


@pytest.mark.long
def test_every_method_repeats_its_held_out_answers_in_both_formats(tiny_pretrained, tmp_path):
    write_photographs(tmp_path / "data")
    rows = run_grid(tmp_path, methods=[*METHODS], encoder=tiny_pretrained)
    assert len(rows) == len(METHODS) and rows.test_acc.nunique() > 2
    check_both_formats(tmp_path, rows)


@pytest.mark.long
def test_flips_are_averaged_in_the_file_as_in_the_trial(tmp_path):
    write_photographs(tmp_path / "data")
    rows = run_grid(tmp_path, compare={"train.augment.flip": [True, "always"]})
    plain, both = (load_file(tmp_path / "out" / "trials" / own / "outputs.safetensors") for own in rows.trial)
    assert not torch.allclose(plain["test/c/logits"], both["test/c/logits"], atol=1e-3)
    check_both_formats(tmp_path, rows)


@pytest.mark.long
def test_a_frozen_encoder_is_in_the_file_and_must_be_the_trials(tiny_pretrained, tmp_path, monkeypatch):
    write_photographs(tmp_path / "data")
    save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "own.safetensors")
    compare = {"encoder_weights": [None, weights.name]}
    rows = run_grid(tmp_path, encoder=tiny_pretrained, train={"freeze_encoder": True}, compare=compare)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    check_both_formats(tmp_path, rows)

    weights = weights.rename(tmp_path / "moved.safetensors")
    from_hub, from_file = (
        ["export", tmp_path / "out", "--to", tmp_path / "m.safetensors", "--trial", own] for own in rows.trial
    )
    assert "--encoder-weights" in invoke(*from_file, expect=2).stderr
    assert "not the frozen encoder" in invoke(*from_hub, "--encoder-weights", weights, expect=2).stderr
    invoke(*from_file, "--encoder-weights", weights)
    weights.unlink()
    assert load(tmp_path / "m.safetensors")(torch.rand(1, 3, 32, 32)).shape == (1, 3)


@pytest.mark.long
def test_plugins_are_needed_only_where_they_build_the_model(tmp_path):
    write_photographs(tmp_path / "data")
    (tmp_path / "mine.py").write_text(PLUGINS)
    compare = {"encoder": ["small_cnn", "mine:encoder"]}
    rows = run_grid(tmp_path, methods=["mine:Head", "mine:Small"], compare=compare)
    check_both_formats(tmp_path, rows[1:3], "--trust-plugins")
    in_fresh_process([["export", "out", "--trial", rows.trial[0], "--to", "head.safetensors"]], tmp_path)

    (tmp_path / "mine.py").unlink()
    for name in (f"{rows.trial[1]}.onnx", f"{rows.trial[2]}.safetensors"):
        invoke("predict", tmp_path / name, tmp_path / "data" / "c")
    assert "mine:Head" in invoke("predict", tmp_path / "head.safetensors", tmp_path / "data", expect=2).stderr
    command = "export", tmp_path / "out", "--trial", rows.trial[0], "--to", tmp_path / "m.onnx"
    assert "PYTHONPATH" in invoke(*command, expect=2).stderr


@pytest.mark.long
def test_a_run_on_all_domains_exports_its_one_selected_trial_with_its_class_map(tmp_path):
    data = write_dataset(tmp_path / "data")
    (data / "b" / "tall").rename(data / "b" / "high")
    experiment = write_experiment(tmp_path, datasets=["data"], targets="none", class_map={"high": "tall"})
    ssel("run", experiment, "wandb=false", "train.epochs=8", "--out", tmp_path / "out")
    shown = invoke("export", tmp_path / "out", "--to", tmp_path / "m.safetensors").stdout
    (selected,) = results(tmp_path / "out").query("selected").trial
    scores = accuracies(invoke("evaluate", tmp_path / "m.safetensors", data).stdout)
    assert selected in shown and len(scores) == 3 and min(scores) > 0.8
