import json
import os
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import ssel
from orchestrator.state.records import RunFolder, write_record
from ssel.classifier import Classifier
from ssel.cpu_inference import sped_up
from ssel.images import decode
from ssel.onnx_file import OnnxModel, as_onnx
from tests.end_to_end.test_docs import examples
from tests.samples import same_weights, write_dataset
from tests.shipping.models import STORED, accuracies, invoke, rows_of, untrained, with_card

PLUGIN = """
import pathlib, torch
pathlib.Path("imported").touch()

def encoder():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2), torch.nn.BatchNorm2d(8))
"""


def test_the_stored_run_exports_a_model_that_gives_its_recorded_logits(tmp_path):
    invoke("export", STORED / "v1" / "run", "--to", path := tmp_path / "m.safetensors")
    assert accuracies(invoke("evaluate", path, STORED / "v1" / "data" / "a").stdout) == [0.5]
    model, (outputs,) = ssel.load(path), STORED.glob("v1/run/trials/*/outputs.safetensors")
    logits = model(model.preprocess(*STORED.glob("v1/data/a/*/*")))
    recorded = load_file(outputs)["test/a/logits"]  # in bf16
    assert torch.allclose(logits.sort(dim=0).values, recorded.sort(dim=0).values, atol=3e-3)
    assert model.card.vote_weights == model.predictor.vote.tolist() != [0.5, 0.5]


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/export/model.*")), ids=lambda path: path.parts[-3] + path.suffix
)
def test_a_stored_export_gives_the_answers_that_it_gave(path, monkeypatch):
    monkeypatch.chdir(STORED / "v1")
    rows = rows_of(invoke("predict", path, "data", "--precision", "fp32").stdout)
    stored = rows_of(path.with_name("answers.csv").read_text())
    confidences = [[float(row.pop("confidence")) for row in own] for own in (rows, stored)]
    assert len(rows) == 20 and rows == stored and confidences[0] == pytest.approx(confidences[1], abs=1e-4)


def test_a_model_that_averages_flips_says_so_in_its_format_and_trains_on_one_view():
    plain, both = untrained(), untrained(averages_flips=True)
    assert [json.loads(own.card.metadata()["ssel"])["format"] for own in (plain, both)] == [1, 2]
    images = torch.rand(3, 3, 16, 16)
    expected = (plain(images) + plain(images.flip(3))) / 2
    assert torch.allclose(both(images), expected) and not torch.allclose(plain(images), expected)
    assert torch.allclose(sped_up(both)(images), expected, atol=1e-5)
    assert torch.equal(both.train()(images), plain.train()(images))


def test_the_loaded_module_is_plain_and_leaves_the_generator_alone(model_file):
    state = torch.get_rng_state()
    model = ssel.load(str(model_file))
    assert torch.equal(state, torch.get_rng_state())
    assert isinstance(model, torch.nn.Module) and not any(own.training for own in model.modules())
    assert same_weights(pickle.loads(pickle.dumps(model)).state_dict(), load_file(model_file))
    model.train()(torch.rand(2, 3, 16, 16)).sum().backward()
    assert all(own.grad is not None for own in model.parameters())
    with pytest.raises(ssel.InputError, match="image 1: not an image"):
        model.preprocess(b"text")


def test_preprocessing_is_what_the_manual_says(model_file, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 45, 3), np.uint8)).save(tmp_path / "a.png")
    channels = decode((tmp_path / "a.png").read_bytes(), 20).transpose(2, 0, 1).astype(np.float32) / 255
    resized = [Image.fromarray(own).resize((16, 16), Image.Resampling.BILINEAR) for own in channels]
    assert np.allclose(ssel.load(model_file).preprocess(tmp_path / "a.png")[0], np.stack(resized), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 3}, "Upgrade"),
        ({"decoder": 2}, "Upgrade"),
        ({"classes": []}, "damaged"),
        ({"encoder": 3}, "damaged"),
        ({"predictor_options": 3}, "damaged"),
        ({"classes": ["one", "two"]}, "does not fit small_cnn"),
        ({"encoder": "hf-hub:someone/model"}, "trust-plugins"),
        ({"predictor": "installed_elsewhere"}, "trust-plugins"),
    ],
)
def test_a_newer_or_damaged_description_is_refused(model_file, tmp_path, changes, cause):
    with pytest.raises(ssel.InputError, match=cause):
        ssel.load(with_card(model_file, tmp_path / "m.safetensors", **changes))


def test_other_files_are_refused_and_a_new_field_is_not(model_file, tmp_path):
    (of_trial,) = STORED.glob("v1/run/trials/*/model.safetensors")
    (checkpoint,) = STORED.glob("v1/run/trials/*/checkpoint.pt")
    onnx = STORED / "v1" / "export" / "model.onnx"
    for path, cause in {of_trial: "ssel export", checkpoint: "not a whole", onnx: "ONNX Runtime"}.items():
        with pytest.raises(ssel.InputError, match=cause):
            ssel.load(path)
    assert ssel.load(with_card(model_file, tmp_path / "m.safetensors", later=1)).classes[0] == "flat"


def test_a_plugin_that_the_file_names_is_imported_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shipped_plugin.py").write_text(PLUGIN)
    (tmp_path / "m.safetensors").write_bytes(untrained("shipped_plugin:encoder").as_safetensors())
    (tmp_path / "imported").unlink()
    del sys.modules["shipped_plugin"]

    command = "predict", "m.safetensors", STORED / "v1" / "data"
    assert "shipped_plugin:encoder" in invoke(*command, expect=2).stderr
    assert not (tmp_path / "imported").exists()
    assert len(rows_of(invoke(*command, "--trust-plugins").stdout)) == 20
    del sys.modules["shipped_plugin"]


def test_onnx_agrees_holds_no_local_path_and_the_manuals_examples_run(
    model_file, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    model = ssel.load(shutil.copy(model_file, "model.safetensors"))
    (tmp_path / "model.onnx").write_bytes(data := as_onnx(model))
    runtime = OnnxModel(data, "it")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert b".py" not in data and runtime.card == model.card
    for count in (1, 5):
        images = torch.rand(count, 3, 16, 16)
        torch.testing.assert_close(runtime.predict(images), model.predict(images), rtol=0, atol=1e-4)

    Image.open(write_dataset(tmp_path, ["a"], 1) / "a" / "tiled" / "0.png").save("one.jpg", quality=95)
    for example in examples("shipping.md", "python"):
        exec(example, {})
    assert capsys.readouterr().out.split() == ["tiled", "tiled"]


@pytest.mark.long
def test_a_model_that_onnx_would_get_wrong_is_refused():
    class Differs(Classifier):
        def predict(self, images):
            return super().predict(1 - images if torch.compiler.is_exporting() else images)

    (model := Differs((source := untrained()).card)).load_state_dict(source.state_dict())
    with pytest.raises(ssel.InputError, match="does not convert to ONNX"):
        as_onnx(model)


def test_an_output_never_replaces_an_input(model_file, tmp_path):
    for file in (labels := tmp_path / "labels.csv", weights := tmp_path / "w.safetensors"):
        file.write_text("mine")
    run = RunFolder(shutil.copytree(STORED / "v1" / "run", tmp_path / "run"))
    (record := run.read()).experiment["encoder_weights"] = str(weights)
    write_record(run.record, record)
    for command in [
        ("evaluate", model_file, labels, "--out", labels),
        ("export", run.path, "--to", weights),
        ("export", STORED / "v1" / "run", "--to", weights, "--encoder-weights", weights),
    ]:
        assert "would overwrite" in invoke(*command, expect=2).stderr
    assert labels.read_text() == weights.read_text() == "mine"


def test_a_path_in_the_rows_name_stays_out_of_the_file(tmp_path):
    run = RunFolder(shutil.copytree(STORED / "v1" / "run", tmp_path / "run"))
    for bracket in (record := run.read()).brackets:
        bracket.method += " (encoder_weights=/private/w.pt)"
    write_record(run.record, record)
    invoke("export", run.path, "--to", path := tmp_path / "m.safetensors")
    assert b"/private" not in path.read_bytes()


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_logits_that_are_not_finite_give_no_answer(command, tmp_path):
    model = untrained(classes=sorted(own.name for own in (STORED / "v1" / "data" / "a").iterdir()))
    next(model.parameters()).data.fill_(torch.nan)
    (path := tmp_path / "m.safetensors").write_bytes(model.as_safetensors())
    assert "not finite" in invoke(command, path, STORED / "v1" / "data", expect=2).stderr
