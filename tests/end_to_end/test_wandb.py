import json
import socket
import subprocess

import pytest

from orchestrator.state.records import write_rows
from orchestrator.tracking.process import mirroring
from tests.end_to_end.commands import BIN, read_csv, results, ssel, wait_for
from tests.end_to_end.wandb_server import wandb_server
from tests.orchestration.records import grid_of, made_up_run, record


def offline_records(out, trial):
    (path,) = out.glob(f"wandb/offline-run-*-{trial}-*/*.wandb")
    lines = subprocess.check_output(
        [BIN / "wandb", "leet", "inspect", "--json", path], text=True
    ).splitlines()
    return [json.loads(line) for line in lines]


def offline_history(records):
    return [record["history"]["item"] for record in records if record["type"] == "history"]


def check_trajectories(logged, folder):
    history = read_csv(folder / "history.csv").to_dict("records")
    assert [{name: row[name] for name in history[0]} for row in logged if "epoch" in row] == history
    if "vote_weight_1" in history[0]:
        trace = [(row["_step"], row["trace/loss_weight_1"]) for row in logged if "trace/loss_weight_1" in row]
        assert trace == [(row.step, row.loss_weight_1) for row in read_csv(folder / "trace.csv").itertuples()]


def test_offline_runs_equal_the_histories(finished_run):
    rows = results(finished_run.out)
    assert len(list(finished_run.out.glob("wandb/offline-run-*"))) == len(rows)
    for row in rows.tail(3).itertuples():
        records = offline_records(finished_run.out, row.trial)
        check_trajectories(logged := offline_history(records), finished_run.out / "trials" / row.trial)
        assert row.method == "erm" or {"loss_weight_2", "vote_weight_2", "head_acc_2"} <= logged[-1].keys()
        run = next(record["run"] for record in records if record["type"] == "run")
        assert run["run_group"] == f"hard/c/{row.method}"
        assert set(run["tags"]) == {"dataset:hard", "target:c", f"method:{row.method}", "seed:1"}
        assert "exit" in [record["type"] for record in records]


def test_sync_uploads_each_trial_once(finished_run, tmp_path):
    out = finished_run.copy_to(tmp_path)
    assert "wandb login" in ssel("sync", out, expect=2).stderr
    with wandb_server() as (runs, login):
        for _ in range(2):
            ssel("sync", out, **login)
    by_trial = {name.partition("-")[0]: run for name, run in runs.items()}
    rows = results(out)
    assert len(runs) == len(rows)
    for row in rows.itertuples():
        run = by_trial[row.trial]
        check_trajectories(run["history"], out / "trials" / row.trial)
        assert (run["summary"]["status"], run["summary"]["selected"], run["closed"]) == (
            row.status,
            row.selected,
            True,
        )


def train_to(folder, epochs, **scores):
    rows = [{"epoch": epoch, "step": 10 * epoch, "val_acc": epoch / 10} for epoch in range(1, epochs + 1)]
    write_rows(folder.trial("0-0-0").history, rows)
    record(folder, "0-0-0", [row["val_acc"] for row in rows], **scores)


def test_live_epochs_arrive_while_training_and_once_across_commands(tmp_path, monkeypatch):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    with wandb_server() as (runs, login):
        for name, value in login.items():
            monkeypatch.setenv(name, value)
        with mirroring(grid := grid_of(folder), enabled=True) as tell:
            train_to(folder, 2)
            tell(grid.brackets)
            wait_for(lambda: any(len(run["history"]) == 2 for run in list(runs.values())), timeout_s=60)
        with mirroring(grid_of(folder), enabled=True):
            train_to(folder, 4, a=0.25)
    (run,) = runs.values()
    assert [row["epoch"] for row in run["history"]] == [1, 2, 3, 4] and run["summary"]["test_acc"] == 0.25


@pytest.mark.long
def test_a_run_logs_live_and_leaves_the_key_nowhere(finished_run, tmp_path):
    with wandb_server() as (runs, login):
        shown = ssel(
            "run", finished_run.experiment, "seeds=1", "targets=a", "--out", tmp_path, **login
        ).stdout
    assert "logged to project ssel" in shown and len(runs) == len(results(tmp_path)) == 6
    for name, run in runs.items():
        check_trajectories(run["history"], tmp_path / "trials" / name.partition("-")[0])
    key = login["WANDB_API_KEY"].encode()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and key in path.read_bytes()]


@pytest.mark.long
def test_a_server_that_never_answers_leaves_offline_runs(tmp_path, monkeypatch, capsys):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        with mirroring(grid_of(folder), enabled=True):
            train_to(folder, 4, a=0.25)
    assert "W&B went offline" in capsys.readouterr().out
    check_trajectories(offline_history(offline_records(tmp_path, "0-0-0")), folder.trial("0-0-0").path)
