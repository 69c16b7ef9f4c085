import subprocess
import sys

import pytest

from benchmarks.ray_head import ray_head
from tests.data.reading import command, trials_of
from tests.end_to_end.commands import CHECKOUT, read_csv, results, ssel
from tests.end_to_end.test_docs import examples
from tests.orchestration.test_experiment import plan_of
from tests.samples import write_dataset


@pytest.fixture
def example(tmp_path):
    (tmp_path / "my_methods.py").write_text(examples("plugins.md", "python")[0])
    (tmp_path / "mine.yaml").write_text(examples("plugins.md", "yaml")[0])
    return tmp_path / "mine.yaml"


def test_the_plugin_example_runs_with_read_outs_and_flags_a_trial_at_chance(example, tmp_path):
    changes = ["compare.train.lr=[0.2,1e-9]", "train.epochs=4", "ssel.readouts=[[1,9]]", "wandb=false"]
    shown = ssel(
        "run", example, "methods=ssel+my_methods:Decouple", *changes, "--out", tmp_path / "out"
    ).stdout
    rows = results(tmp_path / "out")
    assert rows.method.tolist()[:2] == [
        "ssel+decouple (train.lr=0.2)",
        "ssel+decouple (train.lr=0.2) [vote 1:9]",
    ]
    assert rows.at_chance.tolist() == [False, False, True, True] and "At chance on source validation" in shown
    history = read_csv(tmp_path / "out" / "trials" / rows.trial[0] / "history.csv")
    assert history.decouple_logits.min() > 0 and history["readout_acc_1:9"].max() == rows.val_acc[1]


@pytest.mark.long
def test_the_plugin_example_passes_its_checks_and_reaches_workers_that_lack_its_file(example, tmp_path):
    subprocess.run([sys.executable, "my_methods.py"], cwd=tmp_path, check=True)
    with ray_head({"CPU": 2}, most=1, idle_s=60) as head:
        arguments = ["workers=2", "wandb=false", "--address", head.address, "--out", tmp_path / "out"]
        ssel("run", example, *arguments, **head.environment)
    assert results(tmp_path / "out").status.tolist() == ["finished"] * 2


def test_an_edited_plugin_is_another_trial_and_an_installed_one_has_a_short_name(
    example, tmp_path, monkeypatch
):
    from ssel.plugins import installed

    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1")
    (info / "entry_points.txt").write_text("[ssel.methods]\ndecouple = my_methods:Decouple")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("ssel.registry.installed", installed.__wrapped__)
    data, ids = write_dataset(tmp_path / "data", per_class=3), []
    for edit in ("", "", "# edited"):
        with (tmp_path / "my_methods.py").open("a") as file:
            file.write(edit)
        ids.append([*trials_of(data, methods="decouple").specs])
        assert "decouple.weight = 0.1" in command("methods")
        del sys.modules["my_methods"]
    assert ids[0] == ids[1] != ids[2]


def test_the_reference_page_is_what_the_command_prints():
    assert command("methods", "--markdown") == (CHECKOUT / "docs" / "method-reference.md").read_text()


@pytest.mark.parametrize(
    ("preset", "rows"),
    [
        ("paper_resnet18", 7),
        ("paper_resnet50", 7),
        ("ablation_heads", 4),
        ("ablation_losses", 4),
        ("ablation_votes", 1),
    ],
)
def test_the_papers_presets_have_a_trial_for_each_row_and_prune_nothing(preset, rows, tmp_path):
    plan = plan_of(preset, f"data_root={tmp_path}")
    assert plan.trials == plan.long_trials == 12 * 10 * rows


@pytest.mark.parametrize(
    ("overrides", "epoch"),
    [("methods=irm", 4), ("train.warmup=0.2", 7), ("methods=coral coral.ramp=linear", 11)],
)
def test_no_rung_falls_inside_a_warm_up(overrides, epoch, tmp_path):
    plan = plan_of("full_grid", f"data_root={tmp_path}", "search.train.lr=[0.1,0.01]", *overrides.split())
    assert plan.datasets[0].rows[0].rungs[0].epoch == epoch
