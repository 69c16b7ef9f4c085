"""Runs the product as users do, and reads what it leaves."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
TINY = {
    "encoder": "small_cnn",
    "seeds": 1,
    "train": {"epochs": 4, "batch_size": 6, "image_size": 16, "lr": 0.05},
    "search": {"ssel.heads": [2, 3]},
    "asha": {"grace_epochs": 1},
    "gpus": 0,
    "cpus": 1,
    "report": False,
}


def write_experiment(folder, **settings):
    (folder / "tiny.yaml").write_text(json.dumps(TINY | settings, default=str))
    return folder / "tiny.yaml"


def ssel(*arguments, expect=0, **variables):
    command = [BIN / "ssel", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=600)
    assert result.returncode == expect, result.stdout + result.stderr
    return result


def start_ssel(*arguments):
    command = [BIN / "ssel", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    )


def wait_for(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def read_csv(path):
    return pd.read_csv(path)


def results(out):
    return read_csv(out / "results.csv")


def listening_hosts(processes):
    hosts = set()
    for process in processes:
        try:
            hosts |= {own.laddr.ip for own in process.net_connections() if own.status == psutil.CONN_LISTEN}
        except psutil.NoSuchProcess:
            continue
    return {host.removeprefix("::ffff:") for host in hosts}


def still_running(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


def check_complete_run(out):
    """Some trials were pruned, each bracket selected one, and the summary follows from the results."""
    rows, summary = results(out), read_csv(out / "summary.csv").set_index(["dataset", "method", "target"])
    assert set(rows.status) == {"finished", "pruned"}
    assert (rows.test_acc.notna() == (rows.status == "finished")).all()
    assert (rows.groupby(["dataset", "target", "method", "seed"]).selected.sum() == 1).all()
    selected = rows[rows.selected]
    means = (
        selected.groupby(["dataset", "method", "seed"], as_index=False).test_acc.mean().assign(target="mean")
    )
    expected = (
        pd.concat([selected, means])
        .groupby(["dataset", "method", "target"])
        .test_acc.agg(["mean", "sem", "size"])
    )
    ours = summary.loc[expected.index, ["mean", "stderr", "n"]]
    assert len(summary) == len(expected) and ours.to_numpy() == pytest.approx(
        expected.to_numpy(), nan_ok=True
    )
    return rows
