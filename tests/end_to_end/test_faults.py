"""Disks, stores and nodes that fail under a real run."""

import os
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from orchestrator.state.records import RunFolder
from tests.end_to_end.commands import BIN, results, ssel, start_ssel, wait_for, write_experiment
from tests.end_to_end.test_cluster import stored_results
from tests.end_to_end.test_grid import epochs_done, long_experiment
from tests.samples import write_dataset
from tests.servers import Relay, upload

pytestmark = pytest.mark.long


def test_a_run_with_everything_in_a_bucket_equals_the_local_one(finished_run, bucket):
    upload(finished_run.experiment.parent / "hard", bucket / "hard")
    overrides = [f"datasets={bucket}/hard", "seeds=1", "targets=a", f"shard_cache={bucket}/cache"]
    shown = ssel("run", finished_run.experiment, *overrides, "--out", bucket / "out").stdout
    local = stored_results(finished_run.out).query("dataset == 'hard' and seed == 0 and target == 'a'")
    assert stored_results(bucket / "out").equals(local.reset_index(drop=True)) and "W&B is offline" in shown
    for row in local.itertuples():
        trial = RunFolder(bucket / "out").trial(row.trial)
        assert (trial.model.exists(), trial.checkpoint.exists()) == (row.selected, False)


def test_a_fault_common_to_all_trials_stops_the_grid_with_its_cause(finished_run, tmp_path):
    overrides = ["train.lr=1e20", "seeds=20", "datasets=" + str(finished_run.experiment.parent / "hard")]
    ssel("run", finished_run.experiment, *overrides, "--out", tmp_path, expect=1)
    assert 3 <= (results(tmp_path).status == "failed").sum() < 10 < len(results(tmp_path)) == 180
    assert "Every trial fails the same way: The loss is not finite" in ssel("status", tmp_path).stdout


def test_half_written_files_and_a_storage_outage_change_no_result(s3, bucket, tmp_path, monkeypatch):
    train = {"epochs": 16, "steps_per_epoch": 60, "batch_size": 6, "image_size": 16}
    experiment, out = long_experiment(tmp_path, train=train, wandb=False), bucket / "out"
    ssel("run", experiment, "--out", tmp_path / "out")
    trials = [RunFolder(out).trial(trial) for trial in results(tmp_path / "out").trial]

    def wait_for_epochs(count):
        wait_for(lambda: time.sleep(0.2) or sum(len(trial.read().val_curve) for trial in trials) >= count)

    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", (relay := Relay(s3.port)).url)
        driver = start_ssel("run", experiment, "--out", out)
    wait_for_epochs(3)
    relay.is_down = True
    time.sleep(4)
    relay.is_down = False
    wait_for_epochs(6)
    relay.is_down = True
    output = driver.communicate(timeout=400)[0]
    relay.close()
    assert (
        driver.returncode == 1
        and "Error: The storage failed at s3://" in output
        and "Traceback" not in output
    )

    for trial in trials:
        trial.checkpoint.write_bytes(trial.checkpoint.read_bytes()[:1000])
    for store in (tmp_path.parent).glob("user*/cache/ssel/stores/*/*.rgb"):
        os.truncate(store, 10)
    ssel("run", experiment, "--out", out)
    assert stored_results(out).equals(stored_results(tmp_path / "out"))


def test_a_full_disk_is_named_and_the_finished_work_stays(tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    experiment = write_experiment(tmp_path, datasets=[write_dataset(tmp_path / "data")], seeds=4, wandb=False)
    (disk := tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=4m none "$0" && "$@" --out "$0"; echo "status $?"
    cp -r "$0" "$0-full" && mount -o remount,size=64m "$0" && "$@" --out "$0" && cp -r "$0" "$0-done\""""
    shown = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, disk, BIN / "ssel", "run", experiment],
        capture_output=True,
        text=True,
    )
    assert shown.returncode == 0 and "status 1" in shown.stdout, shown.stdout + shown.stderr
    assert shown.stderr.startswith(f"Error: [Errno 28] No space left on device: '{disk}")
    full, done = RunFolder(tmp_path / "disk-full"), results(tmp_path / "disk-done")
    finished = {row.trial: own for row in done.itertuples() if (own := full.trial(row.trial).read()).scores}
    assert finished and set(done.status) == {"finished", "pruned"} and done.selected.sum() == 12
    assert all(
        RunFolder(tmp_path / "disk-done").trial(trial).read() == own for trial, own in finished.items()
    )


def test_a_trial_that_is_killed_for_its_memory_fails_with_advice(tmp_path):
    driver = start_ssel("run", long_experiment(tmp_path, search={}, wandb=False), "--out", tmp_path / "out")

    def kill_trial():
        for process in psutil.Process(driver.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if " ".join(process.cmdline()).startswith("ray::ResourceTrainable"):
                    process.kill()

    wait_for(lambda: kill_trial() or driver.poll() is not None)
    assert driver.returncode == 1 and "The usual cause is a lack of memory" in driver.communicate()[0]


def test_a_killed_team_gives_its_cores_back(tmp_path):
    train = {"epochs": 12, "steps_per_epoch": 60, "batch_size": 6, "image_size": 16}
    experiment = long_experiment(tmp_path, workers=2, search={}, train=train, wandb=False)
    driver = start_ssel("run", experiment, "--out", tmp_path / "out")
    wait_for(lambda: epochs_done(tmp_path / "out"))
    (actor,) = (own for own in psutil.Process(driver.pid).children(True) if "ray::Resource" in own.name())
    actor.kill()
    assert driver.communicate(timeout=180) and results(tmp_path / "out").epochs.tolist() == [12]


def test_only_the_allowed_cores_are_used_and_workers_do_not_pile_up(finished_run, tmp_path):
    overrides = [
        "cpus=auto",
        "seeds=1",
        "targets=a",
        "methods=ssel",
        "search.ssel.heads=" + str([*range(1, 11)]),
    ]
    core, seen = min(os.sched_getaffinity(0)), []
    command = ["taskset", "--cpu-list", str(core), BIN / "ssel", "run", finished_run.experiment, *overrides]
    driver = psutil.Popen([*command, "wandb=false", "--out", tmp_path], stdout=subprocess.PIPE, text=True)
    wait_for(lambda: epochs_done(tmp_path))
    while driver.poll() is None:
        with suppress(psutil.Error):
            processes = driver.children(recursive=True)
            seen.append((len(processes), sum(own.memory_info().rss for own in processes)))
        time.sleep(0.2)
    assert "Up to 1 trial at once, each on 1 CPU thread" in driver.communicate()[0]
    assert results(tmp_path).status.value_counts().to_dict() == {"pruned": 14, "finished": 6}
    (count, memory), (most, peak) = seen[0], map(max, zip(*seen, strict=True))
    assert most <= count + 1 and peak < 1.5 * memory
