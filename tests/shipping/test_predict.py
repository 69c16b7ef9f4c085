import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

import ssel
from orchestrator.shipping.answers import Answer
from orchestrator.storage import location
from tests.end_to_end.commands import BIN
from tests.samples import write_dataset
from tests.shipping.models import CLASSES, invoke, rows_of, untrained, with_card


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_dataset(tmp_path, ["images"], per_class=4) / "images"


@pytest.mark.parametrize("cores", [1, 3])
def test_rows_are_in_order_and_equal_the_loaded_modules_answers(model_file, images, cores, monkeypatch):
    monkeypatch.setattr("orchestrator.shipping.engine.LARGEST_BATCH", 1 if cores > 1 else 5)
    monkeypatch.setattr("torch.get_num_threads", iter([cores]).__next__)
    Image.open(images / "tall" / "0.png").resize((90, 37)).save("wide.picture", "JPEG")
    rows = rows_of(invoke("predict", model_file, "wide.picture", "images/").stdout)
    torch.set_num_threads(1)

    paths = ["wide.picture", *sorted(str(own.relative_to(images.parent)) for own in images.glob("*/*"))]
    assert [*rows[0]] == ["path", "class", "confidence", "agreement"]
    assert [row["path"] for row in rows] == paths
    assert [row["class"] for row in rows[1:]] == [path.split("/")[1] for path in paths[1:]]
    model = ssel.load(model_file)
    expected = model(model.preprocess(*paths)).softmax(dim=1).max(dim=1).values.tolist()
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected, abs=1e-4)


def test_agreement_is_the_share_of_heads_that_chose_the_votes_class():
    row = Answer(np.log([1.0, 3.0]), np.array([0, 0, 0, 1])).row("p", ["no", "yes"])
    assert row == {"path": "p", "class": "yes", "confidence": 0.75, "agreement": 0.25}


def test_bad_files_are_named_and_lose_no_other_answer(model_file, images):
    good = invoke("predict", model_file, "images").stdout
    (images / "flat" / "empty.png").touch()
    (images / "flat" / "text.jpg").write_text("no picture")
    (images / "tall" / "cut.png").write_bytes((images / "flat" / "0.png").read_bytes()[:200])
    (images / "tall" / "gone.png").symlink_to("nowhere")
    (images / "phone.heic").touch()
    result = invoke("predict", model_file, "images", expect=1)
    assert result.stdout == good
    for said in ["empty.png: empty", "text.jpg: not an image", "cut.png", "gone.png", "12 of 16", "1 .heic"]:
        assert said in result.stderr

    invoke("predict", model_file, "images", "--out", "new/out.csv", expect=1)
    out = images.parent / "new" / "out.csv"
    assert out.read_text() == good
    invoke("predict", model_file, "images/flat/text.jpg", "--out", out, expect=2)
    assert out.read_text() == good and len([*out.parent.iterdir()]) == 1


@pytest.mark.parametrize("number", range(len(CLASSES)))
def test_names_stay_text(images, number):
    model = untrained()
    model.predictor.bias.data[:, :, number] = 100
    (images.parent / "m.safetensors").write_bytes(model.as_safetensors())
    names = ["=1+1.png", "@a,b\n.png", "é & 5%.png", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        shutil.copy(images / "flat" / "0.png", name)
    invoke("predict", "m.safetensors", *names, "--out", "out.csv")
    written = (images.parent / "out.csv").read_text("utf-8")
    rows = rows_of(written)
    assert [row["path"] for row in rows] == ["'=1+1.png", "'@a,b\n.png", "é & 5%.png", r"caf\udce9.png"]
    assert {row["class"] for row in rows} == {["'=1+1", *CLASSES[1:]][number]}
    assert invoke("predict", "m.safetensors", *names).stdout == written


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nothing.safetensors images", "there is no file"),
        ("images images", "is a folder"),
        ("images/flat/0.png images", "not a whole safetensors file"),
        ("cut.safetensors images", "not a whole safetensors file"),
        ("cut.onnx images", "ONNX Runtime cannot load"),
        ("cut.onnx images --precision bf16", "runs in fp32"),
        ("MODEL images elsewhere", "no file or folder elsewhere"),
        ("MODEL empty", "holds no JPEG"),
        ("MODEL images --out images/flat/0.png", "must be a .csv file"),
        ("MODEL images --out images/flat/0.png/out.csv", "is a file"),
        ("MODEL images --device gpu", "cpu, cuda or cuda:N"),
        ("MODEL images --device cuda:99", "PyTorch sees"),
        ("MODEL images --precision fp8", "Unknown precision"),
    ],
)
def test_bad_input_is_one_message(model_file, images, arguments, cause):
    (images.parent / "empty").mkdir()
    for name in ("cut.safetensors", "cut.onnx"):
        (images.parent / name).write_bytes(model_file.read_bytes()[:-9])
    result = invoke("predict", *arguments.replace("MODEL", str(model_file)).split(), expect=2)
    assert cause in result.stderr and not result.stdout


@pytest.mark.parametrize(("scored_in", "is_low"), [("bf16", True), ("fp32", False), ("fp16", False)])
def test_the_trials_precision_is_used_where_it_is_fast(model_file, images, monkeypatch, scored_in, is_low):
    monkeypatch.setattr("ssel.hardware._fastest_precision", lambda device: "bf16")
    path = with_card(model_file, images.parent / "m.safetensors", precision=scored_in)
    auto, low, full = (
        invoke("predict", path, images, "--device", "cpu", "--precision", own).stdout
        for own in ("auto", "bf16", "fp32")
    )
    assert low != full and auto == (low if is_low else full)


@pytest.mark.long
def test_a_closed_pipe_ends_the_command_quietly(model_file, images):
    command = [BIN / "ssel", "predict", model_file, *["images"] * 400]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"path,")
        process.stdout.close()
        assert b"rror" not in process.stderr.read()


@pytest.mark.long
def test_the_model_the_images_and_the_answers_may_be_in_a_bucket(model_file, images, bucket):
    root = location(str(bucket))
    (root / "m.safetensors").write_bytes(model_file.read_bytes())
    (root / "in" / "tall" / "0.png").write_bytes((images / "tall" / "0.png").read_bytes())
    invoke("predict", root / "m.safetensors", root / "in", "--out", root / "out.csv")
    (row,) = rows_of((root / "out.csv").read_bytes().decode())
    assert (row["path"], row["class"]) == (f"{root}/in/tall/0.png", "tall")
    assert "1 of 1" in invoke("evaluate", root / "m.safetensors", root / "in").stdout


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gpu_gives_the_cpus_answers(model_file, images, precision):
    on_cpu, on_gpu = (
        rows_of(invoke("predict", model_file, images, "--device", device, "--precision", own).stdout)
        for device, own in [("cpu", "fp32"), ("cuda", precision)]
    )
    assert [row["class"] for row in on_gpu] == [row["class"] for row in on_cpu]
    model = ssel.load(model_file, "cuda")
    confidence = model(model.preprocess(on_cpu[0]["path"])).softmax(dim=1).max().item()
    assert confidence == pytest.approx(float(on_cpu[0]["confidence"]), abs=0.01)
