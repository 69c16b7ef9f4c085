import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.cluster.ray_runtime import JOB_VARIABLE
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from ssel.config import NO_AUGMENTATION
from ssel.errors import InputError
from tests.samples import held_out, write_dataset

FILE = """\
datasets: [photos]
encoder: small_cnn
train:
  lr: 1e-3
  epochs: 010
"""


def plan_of(source, *overrides):
    return make_plan(parse_experiment(read_settings(source, overrides)), need_data=False)


def rows_of(*overrides):
    return {
        row.label: [c.params for c in row.candidates]
        for row in plan_of("full_grid", *overrides).datasets[0].rows
    }


@pytest.fixture(autouse=True)
def no_benchmarks(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def test_the_full_grid_plans_480_trials_without_data(tmp_path):
    result = CliRunner().invoke(app, ["run", "full_grid", "--dry-run"])
    lines = result.output.splitlines()
    assert (result.exit_code, lines[0], lines[-1]) == (
        0,
        f"Results: {tmp_path}/home/ssel-runs/full_grid",
        "480 trials",
    )
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    write_dataset(tmp_path / "photos", per_class=1)
    (tmp_path / "e.yaml").write_text(FILE.replace("\n", "\r\n"), encoding, newline="")
    (part,) = plan_of(tmp_path / "e.yaml").datasets
    assert (part.recipes[0].train.lr, part.recipes[0].train.epochs, held_out(part)) == (
        0.001,
        10,
        ["a", "b", "c"],
    )


def test_paths_in_overrides_start_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_dataset(tmp_path / "elsewhere" / "photos", ["2019", "2020"], per_class=1).parent)
    (tmp_path / "e.yaml").write_text(FILE)
    assert held_out(plan_of(tmp_path / "e.yaml", "datasets=photos", "targets=[2019]").datasets[0]) == ["2019"]


def test_a_benchmark_is_found_under_its_usual_spelling(tmp_path):
    write_dataset(tmp_path / "Office-Home", ["Art", "Real_World"], per_class=1)
    (part,) = plan_of(
        "full_grid", f"data_root={tmp_path}", "datasets=officehome", "targets=real world"
    ).datasets
    assert (part.dataset.name, held_out(part)) == ("officehome", ["Real_World"])


def test_a_method_meets_only_its_own_options():
    assert rows_of("methods=[erm,ssel]", "search.ssel.heads=[3,2,2]") == {
        "erm": [{}],
        "ssel": [{"ssel.heads": 2}, {"ssel.heads": 3}],
    }


def test_an_override_takes_a_key_out_of_the_search():
    assert rows_of("ssel.heads=3") == rows_of("search={}") == {"ssel": [{}]}
    assert plan_of("full_grid", "ssel.heads=3").datasets[0].recipes[0].options["ssel"]["heads"] == 3
    assert rows_of("compare={ssel.heads: [2, 5]}") == {
        "ssel (ssel.heads=2)": [{"ssel.heads": 2}],
        "ssel (ssel.heads=5)": [{"ssel.heads": 5}],
    }


def test_rungs_follow_the_length_of_the_run():
    def rungs(*overrides):
        return plan_of("full_grid", *overrides).datasets[0].rows[0].rungs

    assert (rungs(), rungs("train.epochs=3"), rungs("asha=false")) == ([(3, 2), (6, 1)], [(1, 2), (2, 1)], [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train.epoch=2", "Unknown key 'train.epoch'. Did you mean 'train.epochs'?"),
        ("epochs=2", "Did you mean 'train.epochs'?"),
        ("train.epochs", "An override is KEY=VALUE"),
        ("train.epochs=0", "train.epochs must be at least 1, but is 0."),
        ("train.epochs=true", "train.epochs must be a valid integer, but is True."),
        ("train.lr=.nan", "train.lr must be a positive number"),
        ("train.lr=fast", "train.lr must be a valid number, but is 'fast'."),
        ("train=null", "train is a section, and cannot be emptied"),
        ("train.augment={}", "train.augment is a section"),
        ("train.augmnt={}", "Unknown key 'train.augmnt'"),
        ("methods=[erm+ssel,ssel]", "would train alike"),
        ("datasets=~nobody-here/x", "There is no folder"),
        (f"datasets={'x' * 300}", "File name too long"),
        (f"shard_cache={os.devnull}", "shard_cache must be a folder"),
        ("train=3", "train must be a section"),
        ("train.augment.crop=0", "train.augment.crop must be above 0"),
        ("methods=[sel]", "Did you mean 'ssel'?"),
        ("methods=[ssel+ssel]", "names ssel twice"),
        ("methods=[erm", "Cannot read the override"),
        ("ssel.vote=[1,2]", "ssel.vote must be a rule's name or 3 weights"),
        ("ssel.head_block=conv", "ssel.head_block must be 'conv1x1', 'conv3x3' or 'none'"),
        ("search.ssel.heads=[0]", "ssel.heads must be between 1 and 64"),
        ("search.ssel.heads=2", "must be a list of values"),
        ("search.ssel.head=[2]", "Did you mean 'ssel.heads'?"),
        ("compare.encoder=[resnet18,resnet18.tv_in1k]", "would train alike"),
        ("targets=[skech]", "Did you mean 'sketch'?"),
        ("targets=[sketch]", "targets names no domain of officehome"),
        ("seeds=[1,1]", "seeds must be a list with no repeat"),
        ("seeds=[-1]", "seeds must be from 0"),
        ("workers=3", "train.batch_size must be a multiple of workers (3)"),
        ("workers=2 gpus=0.5", "NCCL needs a GPU for each"),
        ("gpus=2", "gpus must be auto, 0, a fraction or 1"),
        ("asha.reduction_factor=1", "asha.reduction_factor must be at least 2"),
        ("encoder=resnet81", "Did you mean 'resnet18'?"),
        ("encoder=small_cnn train.freeze_encoder=true", "needs pretrained weights"),
        ("datasets=[pasc]", "Did you mean 'pacs'?"),
        ("datasets=[/no/such/folder]", "There is no folder or file /no/such/folder."),
        (f"--out {os.devnull}/x", "is a file"),
    ],
)
def test_bad_input_gets_one_message_with_its_cause(arguments, cause):
    result = CliRunner().invoke(app, ["run", "full_grid", "--dry-run", *arguments.split()])
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert cause in result.output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seeds: 1\n", "names no datasets"),
        ("datasets: [pacs]\nseeds: 1\nseeds: 2\n", "line 3: seeds is set twice"),
        ("datasets: [pacs]\ntrain:\n\tlr: 1\n", "line 3"),
        ("", "must hold settings"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, cause):
    (tmp_path / "e.yaml").write_text(text)
    result = CliRunner().invoke(app, ["run", str(tmp_path / "e.yaml")])
    assert result.exit_code == 2 and cause in result.output


def test_an_uploaded_job_refuses_a_relative_out(monkeypatch):
    monkeypatch.setenv(JOB_VARIABLE, '{"runtime_env": {"working_dir": "gcs://package.zip"}}')
    result = CliRunner().invoke(app, ["run", "full_grid", "--out", "results"])
    assert result.exit_code == 2 and "which Ray deletes" in result.output


def test_somebody_elses_results_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    result = CliRunner().invoke(app, ["run", "demo", "--out", str(tmp_path)])
    assert result.exit_code == 2 and (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "never_loaded", "shown"),
    [
        ("--help", "torch ray pandas", "status"),
        ("run full_grid", "ray timm wandb", "home/data/vlcs/<domain>"),
    ],
)
def test_help_and_refusals_come_before_the_slow_imports(arguments, never_loaded, shown):
    program = f"""
import atexit, sys
from orchestrator.cli import app
atexit.register(lambda: print("loaded:", [name for name in {never_loaded.split()} if name in sys.modules]))
app({arguments.split()})
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "loaded: []" in result.stdout and shown in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("train.augment=false", (1, False, 0, 0)),
        ("train.augment={crop: false, flip: no}", (1, False, 0.3, 0.1)),
        ("train.augment={color: off, grey: false, crop: true}", (0.7, True, 0, 0)),
    ],
)
def test_each_augmentation_has_a_switch(override, expected):
    assert (
        tuple(vars(plan_of("full_grid", override).datasets[0].recipes[0].train.augment).values())[:4]
        == expected
    )


def recipes_of(source, *overrides):
    return [own.settings(3) for own in plan_of(source, "datasets=pacs", *overrides).datasets[0].recipes]


def test_an_experiment_that_is_silent_on_training_gets_the_fast_recipe_and_says_so():
    assert recipes_of({"seeds": 2}) == recipes_of("fast") != recipes_of({"recipe": "paper"})
    assert "recipe: fast" in plan_of({"datasets": "pacs"}).describe()[1]


@pytest.mark.parametrize(
    "override", ["train.lr=1e-2", "methods=ssel", "search.ssel.heads=[2]", "recipe=paper"]
)
def test_any_training_key_leaves_the_others_at_the_papers(override):
    assert recipes_of({}, override) == recipes_of("full_grid", "ssel.heads=2")
    reason = f"recipe: paper, since {override.partition('=')[0]} is set"
    line = plan_of({"datasets": "pacs"}, override).describe()[1]
    assert "recipe" not in line if override == "recipe=paper" else reason in line


@pytest.mark.parametrize(("preset", "recipe"), [("full_grid", "fast"), ("fast", "paper"), ("fast", "best")])
def test_a_recipe_that_a_preset_would_hide_is_refused(preset, recipe):
    with pytest.raises(InputError, match=f"{preset} has training settings of its own.*recipe: {recipe}"):
        recipes_of(preset, f"recipe={recipe}")
    own = "paper" if preset == "full_grid" else preset
    assert recipes_of(preset, f"recipe={own}") == recipes_of(preset)


@pytest.mark.parametrize("name", ["fast", "best", "foundation"])
@pytest.mark.parametrize("change", ["train.epochs=3", "methods=erm", "search.train.lr=[1e-3,1e-4]"])
def test_a_recipe_is_its_preset_beneath_the_experiments_own_keys(name, change):
    assert recipes_of({"recipe": name}, change) == recipes_of(name, change) != recipes_of(name)


@pytest.mark.parametrize("name", ["coloredmnist", "RotatedMNIST", "palettemnist"])
def test_the_default_recipe_does_not_augment_a_benchmark_that_tests_colour(name):
    (recipe,) = plan_of({"datasets": name}).datasets[0].recipes
    assert (recipe.method, recipe.train.augment) == ("ssel", NO_AUGMENTATION)
    (named,) = plan_of({"datasets": name, "recipe": "fast"}).datasets[0].recipes
    assert named.train.augment == NO_AUGMENTATION


@pytest.mark.parametrize(("name", "share"), [("fast", 1 / 15), ("best", 1)])
def test_a_preset_keeps_to_its_share_of_the_papers_pixels(name, share):
    (recipe,) = plan_of(name, "datasets=pacs").datasets[0].recipes
    sizes = [recipe.train.size_in(epoch, recipe.image_size) for epoch in range(recipe.train.epochs)]
    assert recipe.train.steps_per_epoch is None and sum(size**2 for size in sizes) <= share * 30 * 224**2
