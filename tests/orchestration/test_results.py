import csv
import json

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.report.results import selection_note, summary_rows, write_results
from orchestrator.state.claim import claimed
from tests.orchestration.records import grid_of, made_up_run, record


def cells(folder):
    return {row["target"]: (row["mean"], row["stderr"], row["n"]) for row in summary_rows(grid_of(folder))}


def status(folder):
    return CliRunner().invoke(app, ["status", str(folder.path)])


def test_cells_are_means_and_standard_errors_of_the_selected_trials(tmp_path):
    folder = made_up_run(tmp_path, candidates=2)
    for bracket, accuracy in {"0-0": 0.8, "0-1": 0.6, "1-0": 0.4, "1-1": 0.5}.items():
        target = "ab"[int(bracket[0])]
        record(folder, f"{bracket}-0", [0.5] * 4, **{target: 1.0})
        record(folder, f"{bracket}-1", [0.9] * 4, **{target: accuracy})
    assert cells(folder) == {
        "a": pytest.approx((0.7, 0.1, 2)),
        "b": pytest.approx((0.45, 0.05, 2)),
        "mean": pytest.approx((0.575, 0.025, 2)),
    }


def test_gaps_are_marked_and_no_average_hides_one(tmp_path):
    folder = made_up_run(tmp_path)
    record(folder, "0-0-0", [0.9] * 4, a=0.8)
    folder.trial("1-0-0").write(folder.trial("1-0-0").read().model_copy(update={"error": "It [red]broke"}))
    assert cells(folder) == {"a": (0.8, None, 1), "b": (None, None, 0), "mean": (None, None, 0)}
    shown = status(folder).output
    for text in (
        "Stopped at 33%",
        "1 finished, 1 failed, 2 pending",
        "80.0 (n = 1 of 2)",
        "missing",
        "It [red]broke",
    ):
        assert text in shown
    with claimed(folder.path):
        assert "Running, 33% done" in status(folder).output


def test_names_stay_text_in_the_csv_and_the_table(tmp_path):
    folder = made_up_run(tmp_path, targets=["=1+1", '[b]a,"b"'], seeds=[0])
    write_results(grid_of(folder))
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["target"] for row in rows] == ["'=1+1", '[b]a,"b"']
    assert (rows[0]["status"], rows[0]["selected"], rows[0]["test_acc"]) == ("pending", "false", "")
    assert '[b]a,"b"' in status(folder).output


@pytest.mark.parametrize(
    ("text", "cause"), [(json.dumps({"format": 99}), "has format 99"), ("{", "is damaged")]
)
def test_a_record_that_cannot_be_read_says_why(tmp_path, text, cause):
    folder = made_up_run(tmp_path)
    folder.record.write_text(text)
    assert (result := status(folder)).exit_code == 2 and cause in result.output


@pytest.mark.parametrize(
    ("metrics", "said"),
    [
        (["accuracy", "accuracy"], "validation."),
        (["f1", "f1"], "validation, by f1."),
        ([None, "balanced_accuracy"], "by auroc or balanced accuracy, as the row's train.select_by says."),
    ],
)
def test_the_note_names_every_metric_that_selected(tmp_path, metrics, said):
    grid = grid_of(made_up_run(tmp_path, seeds=[0]))
    grid.run.experiment["train"] = {"select_by": "auroc"}
    for bracket, metric in zip(grid.run.brackets, metrics, strict=True):
        bracket.trials[0].params |= {"train.select_by": metric} if metric else {}
    assert selection_note(grid).endswith(said)


def test_a_searched_key_is_named_although_a_compared_key_ends_like_it(tmp_path):
    trial = next(grid_of(made_up_run(tmp_path)).trials())
    trial.bracket.method = "erm (train.freeze_encoder=true)"
    trial.planned.params = {"train.freeze_encoder": True, "encoder": "resnet50"}
    assert trial.searched == {"encoder": "resnet50"}
