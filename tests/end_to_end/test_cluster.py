"""Ray's real autoscaler on nodes that are local processes, with nothing shared but an S3 server."""

import io
import random
import subprocess
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from benchmarks.ray_head import ray_head
from orchestrator.state.grid import Grid
from orchestrator.state.records import RunFolder
from orchestrator.storage import children
from orchestrator.training.placement import REHEARSAL_VARIABLE
from tests.end_to_end.commands import BIN, listening_hosts, results, ssel, still_running, wait_for
from tests.end_to_end.wandb_server import wandb_server
from tests.samples import write_dataset
from tests.servers import SECRET, upload

pytestmark = pytest.mark.long

SMALL = [
    "encoder=small_cnn",
    "train.image_size=16",
    "train.batch_size=6",
    "seeds=1",
    "cpus=1",
    "search.ssel.heads=[2,3]",
]


def stored_results(out):
    return pd.read_csv(io.BytesIO((out / "results.csv").read_bytes())).drop(columns="seconds")


def named(head, *titles):
    found = []
    for process in head.processes():
        with suppress(psutil.Error):
            found += [process] * any(title in " ".join(process.cmdline()[:1]) for title in titles)
    return found


def worker_nodes(head):
    return sorted(named(head, "raylet/raylet"), key=psutil.Process.create_time)[1:]


def test_a_job_scales_from_no_worker_and_back_and_ends_in_the_local_table(bucket, tmp_path):
    data = write_dataset(tmp_path / "data", noise=300)
    settings = [*SMALL, "train.epochs=4", "train.steps_per_epoch=150"]
    local = ssel("run", "full_grid", *settings, f"datasets={data}", "wandb=false", "--out", tmp_path / "out")
    with ray_head({"CPU": 1}, most=3) as head:
        assert not worker_nodes(head)
        command = head.job_command(
            *settings, f"datasets={upload(data, bucket / 'data')}", "--out", bucket / "out"
        )
        with (log := tmp_path / "log").open("w") as output:
            job, sizes = subprocess.Popen(command, env=head.environment, stdout=output, stderr=output), set()
        wait_for(lambda: sizes.add(len(worker_nodes(head))) or time.sleep(1) or job.poll() is not None, 500)
        assert job.returncode == 0, log.read_text()
        assert max(sizes) == 3 and listening_hosts(head.processes()) <= {"127.0.0.1", "::1"}
        wait_for(lambda: not worker_nodes(head), 90)
        refused = ssel(
            "run",
            "full_grid",
            *settings,
            f"datasets={data}",
            "gpus=1",
            "--out",
            bucket / "never",
            "--address",
            head.address,
            expect=2,
            **head.environment,
        )
        assert "can offer 3 CPUs and 0 GPUs" in refused.stderr and not worker_nodes(head)

    assert stored_results(bucket / "out").equals(stored_results(tmp_path / "out"))
    table = local.stdout.partition("\n\n")[2].partition("Report:")[0]
    assert "mean" in table and table in log.read_text()
    assert children(bucket / "out" / "shards") and (bucket / "out" / "report.html").exists()
    files = [
        bucket.parent / info.path.partition("/")[2]
        for info in (bucket / "out").listing(recursive=True)
        if info.is_file
    ]
    secrets = SECRET.encode(), head.environment["RAY_AUTH_TOKEN"].encode()
    assert not [file for file in [log, *files] if any(own in file.read_bytes() for own in secrets)]


def test_fractions_pack_and_two_workers_get_two_devices(tmp_path, monkeypatch):
    monkeypatch.setenv(REHEARSAL_VARIABLE, "1")
    common = ["full_grid", *SMALL, f"datasets={write_dataset(tmp_path / 'data')}", "targets=a", "wandb=false"]

    def places(name, *settings):
        out = tmp_path / name
        shown = ssel(
            "run", *common, *settings, "--out", out, "--address", head.address, **head.environment
        ).stdout
        records = [RunFolder(out).trial(trial).read() for trial in results(out).trial]
        return shown, [
            {(own["node"], *own["gpus"]) for own in record.runtime["places"]} for record in records
        ]

    with ray_head({"CPU": 4, "GPU": 2}, most=1, idle_s=60) as head:
        long = ["train.epochs=1", "train.steps_per_epoch=300", "search.ssel.heads=[1,2,3,4]", "asha=false"]
        shown, used = places("halves", "gpus=0.5", *long)
        assert "Up to 4 trials at once" in shown and sorted(map(used.count, used)) == [2] * 4
        shown, used = places("pair", "workers=2", "train.epochs=2", "ssel.heads=2")
        assert "2 workers with 1 CPU thread and 1 GPU" in shown and [*map(len, used)] == [2]


def test_a_folder_that_only_the_driver_sees_is_refused_and_a_bare_head_can_decode(tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount that other processes do not see")
    (private := tmp_path / "private").mkdir()
    data = write_dataset(tmp_path / "data")
    isolated = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    # Nodes on one machine all see the images, so the workers' answer is put in.
    unseen = """from orchestrator import cli
from orchestrator.training import shared_folders
shared_folders._problems = lambda paths: ["unseen" * (path.suffix == ".png") for path in paths]
cli.app()"""

    with ray_head({"CPU": 1}, most=1) as head:

        def run(*command):
            command = [
                *command,
                "full_grid",
                *SMALL,
                f"datasets={data}",
                f"shard_cache={tmp_path}",
                "--address",
                head.address,
            ]
            return subprocess.run(command, env=head.environment, capture_output=True, text=True, timeout=300)

        decoded = run(BIN / "python", "-c", unseen, "data", "prepare")
        assert decoded.returncode == 0 and len([*tmp_path.glob("v1/*")]) == 3 and not worker_nodes(head), (
            decoded.stderr
        )
        refused = run(*isolated, BIN / "ssel", "run", "--out", private / "out")
        assert refused.returncode == 2 and "Put --out on s3:// or gs://" in refused.stderr, refused.stderr


@pytest.mark.parametrize(("workers", "kills"), [(1, 14), (2, 7)])
def test_kills_at_random_moments_change_no_result(workers, kills, bucket, tmp_path):
    rng, out = random.Random(workers), (bucket if workers == 1 else tmp_path) / "disturbed"
    settings = [
        "full_grid",
        *SMALL,
        f"datasets={write_dataset(tmp_path / 'data', noise=300)}",
        f"workers={workers}",
    ]
    settings += [
        "targets=a",
        "train.steps_per_epoch=40",
        f"train.epochs={20 if workers == 1 else 14}",
        f"seeds={3 - workers}",
    ]
    ssel("run", *settings, "wandb=false", "--out", tmp_path / "out")
    victims = [["worker", "node", "driver"][number % 3] for number in range(kills)]
    rng.shuffle(victims)

    def epochs_done():
        folder = RunFolder(out)
        return Grid(folder, folder.read()).images_done if folder.record.exists() else 0

    with (
        ray_head({"CPU": 1}, most=2, idle_s=60) as head,
        wandb_server() as (runs, login),
        (tmp_path / "log").open("w") as log,
    ):

        def start():
            command = [BIN / "ssel", "run", *settings, "--out", str(out), "--address", head.address]
            return subprocess.Popen(command, env=head.environment | login, stdout=log, stderr=log)

        driver, seen = start(), 0
        for victim in victims:
            # Mostly in the middle of training, and sometimes while the last kill is being mended.
            if not seen or rng.random() < 0.7:
                wait_for(lambda: time.sleep(0.5) or epochs_done() > seen or driver.poll() is not None, 300)  # noqa: B023
            time.sleep(rng.random())
            assert driver.poll() is None, (tmp_path / "log").read_text()
            if victim == "driver":
                driver.kill()
                driver.wait()
                driver = start()
            elif victim == "worker":
                rng.choice(
                    wait_for(lambda: named(head, "ray::ResourceTrainable", "ray::RayTrainWorker"))
                ).kill()
            else:
                node = rng.choice(wait_for(lambda: worker_nodes(head)))
                for process in [node, *node.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            time.sleep(1)
            seen = epochs_done()
            print(time.strftime("%X"), "killed a", victim, "at", seen, flush=True)
        assert driver.wait(400) == 0, (tmp_path / "log").read_text()
        wait_for(
            lambda: not named(head, "ray::ResourceTrainable", "ray::RayTrain", "ray::Train", "ray::Mailbox"),
            60,
        )
        processes = head.processes()

    assert not still_running(processes)
    assert (rows := stored_results(out)).equals(stored_results(tmp_path / "out"))
    logged = {
        name.partition("-")[0]: [row["epoch"] for row in run["history"] if "epoch" in row]
        for name, run in runs.items()
    }
    assert logged == {row.trial: [*range(1, row.epochs + 1)] for row in rows.itertuples()}
