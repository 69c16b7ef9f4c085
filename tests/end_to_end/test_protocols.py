"""Other sources, targets and selection rules than the default, on one Ray."""

import shutil

import pytest
from safetensors.torch import load_file

import orchestrator
from orchestrator.cluster import ray_runtime
from tests.end_to_end.commands import TINY, read_csv
from tests.samples import same_weights, write_dataset

RATES = {"train.lr": [1e-9, 0.05]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocols")
    data = write_dataset(folder / "data")

    def run(name, **settings):
        usual = TINY | {"datasets": [str(data)], "methods": ["erm"], "search": {}, "wandb": False}
        return orchestrator.run(usual | settings, out=folder / name), folder / name

    run.data = data
    with ray_runtime.connected(None, None):
        yield run


def test_one_training_for_each_source_and_adaptations_stand_apart(run, capsys):
    rows, out = run("each", sources="each", methods=["fuzzy_wmmd", "erm"], targets=["a", "b"])
    assert rows.groupby("method").trial.nunique().to_dict() == {"erm": 3, "fuzzy_wmmd": 4}
    summary = read_csv(out / "summary.csv")
    assert summary.target.tolist() == ["a → b", "b → a", "c → a", "c → b", "mean"] * 2
    assert summary.adaptation.tolist() == [False] * 5 + [True] * 5
    assert "fuzzy_wmmd *" in (shown := capsys.readouterr().out) and "Selected on source validation" in shown


def test_scrambling_the_targets_labels_changes_no_weight_of_an_adaptation(run, tmp_path):
    scrambled = shutil.copytree(run.data, tmp_path / "scrambled")
    for file in (scrambled / "c" / "flat").iterdir():
        file.rename(scrambled / "c" / "tall" / f"was-flat-{file.name}")
    rows, out = run("labels", datasets=[str(run.data), str(scrambled)], methods=["fuzzy_wmmd"], targets=["c"])
    assert rows.test_acc[0] > rows.test_acc[1]
    assert same_weights(*(load_file(out / "trials" / own / "model.safetensors") for own in rows.trial))


def test_leaving_one_out_runs_only_what_it_needs(run, capsys):
    rows, out = run("inner", selection="leave_one_out", targets=["c"], search=RATES)
    assert rows.status.tolist() == ["finished", "pruned"] and rows.selection_score.is_monotonic_decreasing
    assert rows.params[0] == '{"train.lr": 0.05}' and len([*out.glob("trials/*/history.csv")]) == 2 * 2 + 1
    assert "Selected on leave-one-domain-out" in capsys.readouterr().out


def test_the_oracle_says_that_it_read_labels_and_is_scored_on_other_images(run, capsys):
    rows, _ = run("oracle", selection="oracle", targets=["c"], search=RATES)
    assert rows.n_test.tolist() == [24, 24] and rows.selected.tolist() == [True, False]
    assert "it has read target labels" in capsys.readouterr().out


def test_training_on_all_domains_with_a_subset_and_another_metric(run):
    rows, out = run("all", targets="none", train=TINY["train"] | {"subset": 36, "select_by": "auroc"})
    assert (rows.sources[0], rows.selected[0]) == ("a+b+c", True) and rows.test_acc.isna().all()
    history = read_csv(out / "trials" / rows.trial[0] / "history.csv")
    assert history.step[0] == 2 and rows.selection_score[0] == pytest.approx(history.val_score.max())
