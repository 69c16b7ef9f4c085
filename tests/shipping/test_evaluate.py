import shutil

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from tests.data.reading import as_csv
from tests.data.reading import rows_of as manifest_rows
from tests.samples import write_dataset
from tests.shipping.models import accuracies, invoke, with_card


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", ["a", "b"], per_class=4)


def test_classes_are_matched_by_name_and_the_unknown_count_as_wrong(model_file, data, tmp_path):
    (data / "a" / "flat").rename(data / "a" / "=other")
    (data / "a" / "tall").rename(data / "a" / "TALL")
    (data / "a" / "TALL" / "0.png").rename(data / "a" / "tiled" / "wrong.png")
    (data / "a" / "tiled" / "empty.png").touch()
    shown = invoke("evaluate", model_file, data / "a", "--out", tmp_path / "out.csv").stdout
    assert accuracies(shown) == [round(7 / 12, 4)]
    assert all(said in shown for said in ["4 of =other", "left out: 1 of 13", "empty.png", "4 of 5"])
    rows = pd.read_csv(tmp_path / "out.csv")
    assert set(rows.label) == {"'=other", "tall", "tiled"}
    f1 = f1_score(rows.label, rows["class"], labels=rows.label.unique(), average="macro")
    assert ["f1", f"{f1:.4f}"] in map(str.split, shown.splitlines())


def test_a_dataset_has_a_column_for_each_domain_and_the_runs_class_map_applies(model_file, data, tmp_path):
    for domain in "ab":
        (data / domain / "tall").rename(data / domain / "high")
    mapped = with_card(model_file, tmp_path / "m.safetensors", class_map=[["b", "high", "tall"]])
    assert accuracies(invoke("evaluate", mapped, data).stdout) == [0.6667, 1]
    assert accuracies(invoke("evaluate", mapped, data / "b").stdout) == [1]


def test_split_and_wrapper_folders_count_each_image_once(model_file, data, tmp_path):
    for split, source in {"train": "a", "full": "a", "test": "b"}.items():
        shutil.copytree(data / source, tmp_path / "split" / split)
    shutil.copytree(data / "a", tmp_path / "wrapped" / "images")
    (tmp_path / "wrapped" / "prices.csv").write_text("item,price\nmug,3\n")
    for folder, count in {"split": "24", "wrapped": "12"}.items():
        lines = invoke("evaluate", model_file, tmp_path / folder).stdout.splitlines()
        assert [lines[0].split(), lines[2].split()] == [["metric", folder], ["images", count]]


def test_a_table_is_scored_on_its_test_split(model_file, data):
    rows = [(*row, "test" if row[0].endswith("0.png") else "train") for row in manifest_rows(data)]
    as_csv(data, data / "table.csv", rows, ("path", "label", "domain", "split"))
    shown = invoke("evaluate", model_file, data / "table.csv").stdout
    assert ["images", "3", "3"] in map(str.split, shown.splitlines())


def test_a_folder_without_the_models_classes_is_refused(model_file, data, tmp_path):
    other = write_dataset(tmp_path / "other", ["a"], 1, classes=["cat", "dog"])
    (tmp_path / "empty").mkdir()
    for folder, cause in {
        other / "a": "has the classes cat, dog, and the model has flat, tall, tiled",
        data / "a" / "flat": "holds 0.png. Expected <class>/<image>",
        tmp_path / "empty": "holds no image",
        tmp_path / "nothing": "There is no folder",
    }.items():
        assert cause in invoke("evaluate", model_file, folder, expect=2).stderr
