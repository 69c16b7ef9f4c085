import subprocess

import pytest

from benchmarks.ray_head import ray_head
from tests.end_to_end.commands import check_complete_run, results, ssel
from tests.samples import write_dataset

SMALL = ["encoder=small_cnn", "train.image_size=32", "train.epochs=3", "train.batch_size=8", "gpus=0"]


@pytest.fixture(scope="module")
def head():
    with ray_head() as started:
        yield started


def submit(head, *arguments, upload=True):
    command = head.job_command(*SMALL, *arguments, upload=upload)
    result = subprocess.run(command, env=head.environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_job_command(head, tmp_path):
    log = submit(head, f"datasets=[{write_dataset(tmp_path / 'data')}]", "seeds=2", "--out", tmp_path / "out")
    assert check_complete_run(tmp_path / "out").status.value_counts().to_dict() == {
        "pruned": 18,
        "finished": 6,
    }
    ours = log[log.index("Results: ") : log.index("Selected on source validation")]
    assert "24 trials" in ours and not [word for word in ("\x1b", "INFO", "WARNING", "pid=") if word in ours]


@pytest.mark.long
@pytest.mark.parametrize(("workers", "upload"), [(1, True), (2, True), (1, False)])
def test_the_job_command_on_real_images(head, real_data, tmp_path, workers, upload):
    overrides = [f"datasets=[{real_data / 'pacs_mini'}]", "seeds=2", f"workers={workers}"]
    submit(head, *overrides, "--out", tmp_path, upload=upload)
    rows = check_complete_run(tmp_path)
    assert len(rows) == 32 and set(rows.n_test.dropna()) == {175}


@pytest.mark.long
@pytest.mark.parametrize("joins", [True, False])
def test_a_running_ray_is_joined_only_on_request_and_never_stopped(head, tmp_path, joins):
    def jobs():
        listing = [*head.job_command()[:2], "list", "--address", head.dashboard]
        return subprocess.check_output(listing, env=head.environment, text=True).count("JobDetails(")

    before, data = jobs(), write_dataset(tmp_path / "data")
    arguments = [*SMALL, f"datasets={data}", "seeds=1", "targets=a", *["--address", head.address] * joins]
    ssel("run", "full_grid", *arguments, "--out", tmp_path, **head.environment, RAY_ADDRESS=head.address)
    assert results(tmp_path).selected.sum() == 1 and jobs() == before + joins
