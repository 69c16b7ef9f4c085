import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from benchmarks.ensemble import paired_accuracies
from benchmarks.presets import training_cost
from benchmarks.report import write_records
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from tests.report.made_up import studies_of
from tests.samples import write_dataset


def test_an_ensemble_adds_the_logits_of_two_seeds_and_leaves_an_odd_one_out(tmp_path):
    datasets = {"set": ({"a": 300, "b": 300}, ["x", "y", "z"])}
    (row,) = studies_of(write_records(tmp_path, datasets, {"erm": 1.0}, seeds=5, epochs=1))[0].rows
    first, second = (
        load_file(own.folder.outputs) for own in row.selected if own.column == "b" and own.seed in (2, 3)
    )
    answers = np.mean([first["test/b/logits"], second["test/b/logits"]], axis=0).argmax(axis=1)
    cells = paired_accuracies(row)
    assert [*cells["mean"]] == [0, 2] and cells["b"][2] == (answers == first["test/b/labels"]).mean()
    assert cells["mean"][2] == pytest.approx((cells["a"][2] + cells["b"][2]) / 2)

    path = row.selected[0].folder.outputs
    with safe_open(path, "numpy") as file:
        described = file.metadata()
    save_file({name: own + name.endswith("keys") for name, own in load_file(path).items()}, path, described)
    with pytest.raises(SystemExit, match="scored on different images"):
        paired_accuracies(row)


def test_a_training_costs_three_forward_passes_of_each_image_at_its_epochs_size(tmp_path):
    train = {"epochs": 2, "steps_per_epoch": 5, "batch_size": 10, "start_size": 112}
    settings = {"datasets": str(write_dataset(tmp_path)), "targets": "a", "pretrained": False, "train": train}
    plan = make_plan(parse_experiment(read_settings(settings)), need_data=True)
    forward = 2 * 1.81e9  # ResNet-18 at 224 px
    assert training_cost(plan.datasets[0]) == (200, pytest.approx(100 * 1.25 * 3 * forward, rel=0.03))
