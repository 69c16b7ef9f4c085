import json
import os
import random
import re
import shutil
import signal

import psutil
import pytest
from safetensors.torch import load_file

import orchestrator
from tests.end_to_end.commands import (
    TINY,
    check_complete_run,
    listening_hosts,
    read_csv,
    results,
    ssel,
    start_ssel,
    still_running,
    wait_for,
    write_experiment,
)
from tests.samples import same_weights, write_dataset


def test_every_cell_of_an_easy_and_a_hard_dataset_finishes(finished_run):
    selected = check_complete_run(finished_run.out).query("selected")
    assert selected.groupby("dataset").size().to_dict() == {"easy": 12, "hard": 12}
    accuracy = selected.groupby("dataset").val_acc.mean()
    assert accuracy["easy"] > 0.8 > 0.65 > accuracy["hard"]


def test_the_log_is_plain_and_ends_in_the_table(finished_run):
    assert finished_run.stderr == "" and "\x1b" not in finished_run.stdout
    assert finished_run.stdout.startswith(f"Results: {finished_run.out}\n")
    assert "ray" not in finished_run.stdout.lower()
    mean = read_csv(finished_run.out / "summary.csv").iloc[-1]
    assert f"{100 * mean['mean']:.1f} ± {100 * mean.stderr:.1f}\n" in finished_run.stdout
    assert "Done.\n24 finished, 12 pruned\n" in ssel("status", finished_run.out).stdout


def test_unreadable_files_copies_and_unseen_classes_are_named_and_counted(finished_run):
    assert all(f"flat/{name}: " in finished_run.stdout for name in ("empty.png", "text.jpg", "cut.png"))
    assert "no source has only_here; 4 images count as wrong" in finished_run.stdout
    easy = results(finished_run.out).query("selected and dataset == 'easy'")
    counts = easy[["target", "n_test", "n_unseen_class", "n_shared", "n_unreadable"]].drop_duplicates()
    assert counts.to_numpy().tolist() == [["a", 30, 0, 1, 3], ["b", 31, 0, 1, 3], ["c", 34, 4, 0, 3]]


def test_the_stored_logits_give_the_recorded_accuracies(finished_run):
    for row in results(finished_run.out).itertuples():
        folder = finished_run.out / "trials" / row.trial
        history = read_csv(folder / "history.csv")
        assert (len(history), history.val_acc.max()) == (row.epochs, row.val_acc)
        assert (folder / "model.safetensors").exists() == row.selected
        assert not (folder / "checkpoint.pt").exists()
        if row.selected:
            outputs = load_file(folder / "outputs.safetensors")
            names = [f"test/{row.target}", *(f"val/{source}" for source in row.sources.split("+"))]
            test, *validation = (
                (outputs[f"{name}/logits"].argmax(dim=1) == outputs[f"{name}/labels"]).double().mean()
                for name in names
            )
            assert (test, sum(validation) / 2) == pytest.approx((row.test_acc, row.val_acc))


def test_scrambling_the_held_out_labels_changes_no_weight_pruning_or_selection(finished_run, tmp_path):
    data = shutil.copytree(finished_run.experiment.parent / "hard", tmp_path / "moved")
    rng = random.Random(0)
    for number, path in enumerate(sorted(data.glob("c/*/*.png"))):
        path.rename(data / "c" / rng.choice(["flat", "tall", "tiled"]) / f"scrambled{number}.png")
    # Alone and through Python, where the first run had them late in a warm worker.
    settings = TINY | {"datasets": [data], "methods": ["erm", "ssel"], "seeds": 2, "wandb": False}
    scrambled = orchestrator.run(settings, {"targets": "c"}, out=tmp_path / "out")

    original = results(finished_run.out).query("dataset == 'hard' and target == 'c'")
    columns = ["method", "seed", "params", "status", "epochs", "selected", "val_acc"]
    assert scrambled[columns].to_numpy().tolist() == original[columns].to_numpy().tolist()
    assert scrambled.test_acc.dropna().tolist() != original.test_acc.dropna().tolist()
    for first, second in zip(
        original.query("selected").trial, scrambled.query("selected").trial, strict=True
    ):
        paths = finished_run.out / "trials" / first, tmp_path / "out" / "trials" / second
        assert same_weights(*(load_file(path / "model.safetensors") for path in paths))


@pytest.mark.long
def test_only_what_is_new_runs_and_nothing_old_is_lost(finished_run, tmp_path):
    out, before = finished_run.copy_to(tmp_path), results(finished_run.out).set_index("trial")
    overrides = ["asha=false", "search.train.lr=[0.05,1e20]", "targets=[a]", "wandb=false"]
    shown = ssel("run", finished_run.experiment, *overrides, "--out", out, expect=1).stdout

    after = results(out).set_index("trial")
    diverged = after.params.str.contains("e+20", regex=False)
    assert (after.status[diverged] == "failed").all() and "The loss is not finite" in shown
    assert (after.status[~diverged] == "finished").all() and after.selected.sum() == 8
    old = before.loc[after.index[~diverged]]
    kept, revived = old.index[old.status == "finished"], old.index[old.status == "pruned"]
    assert after.seconds[kept].equals(before.seconds[kept]) and (after.epochs[revived] == 4).all()
    for trial in revived:
        histories = [
            read_csv(folder / "trials" / trial / "history.csv") for folder in (finished_run.out, out)
        ]
        assert histories[0].equals(histories[1][:1])

    assert "Up to" not in ssel("run", finished_run.experiment, "--out", out).stdout
    assert results(out).set_index("trial").query("target != 'a'").equals(before.query("target != 'a'"))


def long_experiment(folder, **settings):
    write_dataset(folder / "data", noise=300)
    train = TINY["train"] | {"epochs": 6, "steps_per_epoch": 60}
    return write_experiment(folder, **{"datasets": ["data"], "targets": ["a"], "train": train} | settings)


def epochs_done(out):
    return sum(len(json.loads(path.read_text())["val_curve"]) for path in out.glob("trials/*/trial.json"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    # Long enough that no trial can finish between a signal and the end of its worker.
    train = TINY["train"] | {"epochs": 24, "steps_per_epoch": 60}
    experiment = long_experiment(tmp_path_factory.mktemp("undisturbed"), train=train)
    ssel("run", experiment, "--out", experiment.parent / "out")
    return experiment, results(experiment.parent / "out").drop(columns="seconds")


@pytest.mark.long
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_an_interruption_the_same_command_gives_the_undisturbed_result(undisturbed, stop, tmp_path):
    experiment, expected = undisturbed
    driver = start_ssel("run", experiment, "--out", tmp_path)
    wait_for(lambda: epochs_done(tmp_path) >= 3)
    processes = psutil.Process(driver.pid).children(recursive=True)
    assert listening_hosts(processes) <= {"127.0.0.1", "::1"}
    # That is the one process of Ray that reports usage and asks for cloud metadata.
    assert not [own for own in processes if any(part.endswith("dashboard.py") for part in own.cmdline())]
    (os.killpg if stop == signal.SIGINT else os.kill)(driver.pid, stop)  # a terminal signals the whole group
    output = driver.communicate(timeout=30)[0]
    if stop != signal.SIGKILL:
        assert driver.returncode == 130 and output.endswith("The same command resumes.\n")
    wait_for(lambda: not still_running(processes), timeout_s=5)
    assert "Stopped at" in ssel("status", tmp_path).stdout

    ssel("run", experiment, "--out", tmp_path)
    assert results(tmp_path).drop(columns="seconds").equals(expected)


@pytest.mark.long
def test_the_time_left_is_known_before_the_first_epoch_ends(tmp_path):
    experiment = write_experiment(tmp_path, datasets=write_dataset(tmp_path / "data"), targets="a")
    driver = start_ssel("run", experiment, "train.steps_per_epoch=1000000", "--out", out := tmp_path / "out")
    try:
        wait_for(lambda: list(out.glob("trials/*/trial.json")))
        wait_for(lambda: re.search(r"Running, 0% done, .*\d:\d\d left", ssel("status", out).stdout))
        assert epochs_done(out) == 0
    finally:
        driver.terminate()
        driver.communicate(timeout=30)


@pytest.mark.long
def test_a_killed_worker_changes_no_result_and_a_second_command_is_refused(undisturbed, tmp_path):
    experiment, expected = undisturbed
    driver = start_ssel("run", experiment, "--out", tmp_path)
    wait_for(lambda: epochs_done(tmp_path) >= 3)
    children = psutil.Process(driver.pid).children(recursive=True)
    (actor,) = (process for process in children if process.name().startswith("ray::Resource"))
    actor.kill()
    assert "Another command is running" in ssel("run", experiment, "--out", tmp_path, expect=2).stderr
    assert driver.communicate(timeout=180) and driver.returncode == 0
    assert results(tmp_path).drop(columns="seconds").equals(expected)


def test_two_workers_train_through_ray_train_on_loopback(tmp_path):
    out, experiment = tmp_path / "out", long_experiment(tmp_path, workers=2, wandb=False)
    driver = start_ssel("run", experiment, "--out", out)
    wait_for(lambda: epochs_done(out) or driver.poll() is not None)
    processes = psutil.Process(driver.pid).children(recursive=True)
    assert listening_hosts(processes) <= {"127.0.0.1", "::1"}
    output = driver.communicate(timeout=180)[0]
    assert driver.returncode == 0, output
    wait_for(lambda: not still_running(processes), timeout_s=20)
    (row,) = check_complete_run(out).query("selected").itertuples()
    record = json.loads((out / "trials" / row.trial / "trial.json").read_text())
    assert (record["runtime"]["workers"], record["images"], row.n_test) == (2, 6 * 60 * 12, 30)


@pytest.mark.long
def test_a_diverging_two_worker_trial_fails_alone(tmp_path):
    experiment = long_experiment(tmp_path, workers=2, search={"train.lr": [1e20, 0.05], "ssel.heads": [1]})
    shown = ssel("run", experiment, "--out", tmp_path / "out", expect=1).stdout
    assert "): The loss is not finite in epoch 1" in shown
    assert sorted(results(tmp_path / "out").status) == ["failed", "finished"]


@pytest.mark.parametrize("later_methods", [[], pytest.param(["erm"], marks=pytest.mark.long)])
def test_a_frozen_encoders_features_are_computed_once(tiny_pretrained, later_methods, tmp_path):
    write_dataset(tmp_path / "data")
    train = TINY["train"] | {"freeze_encoder": True}
    experiment = write_experiment(
        tmp_path, datasets=["data"], encoder=tiny_pretrained, train=train, shard_cache="cache"
    )
    ssel("run", experiment, "wandb=false", "--out", tmp_path / "out")
    assert check_complete_run(tmp_path / "out").val_acc.max() > 0.9
    cached = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").glob("*/*")}
    assert sorted(path.suffix for path in cached) == [".parquet"] * 3 + [".safetensors"] * 3
    for method in later_methods:
        ssel("run", experiment, "wandb=false", f"methods={method}", "--out", tmp_path / method)
        assert {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").glob("*/*")} == cached


@pytest.mark.long
def test_a_gpu_that_the_cluster_lacks_is_an_error(finished_run, tmp_path):
    result = ssel(
        "run", finished_run.experiment, "gpus=1", "--out", tmp_path, expect=2, CUDA_VISIBLE_DEVICES=""
    )
    assert "0 GPUs" in result.stderr and "0 GPUs" in ssel("status", tmp_path).stdout
