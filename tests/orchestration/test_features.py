import pytest

from tests.end_to_end.commands import TINY, ssel, write_experiment
from tests.samples import write_dataset

PLUGIN = """
import os, pathlib, torch

class Mortal(torch.nn.Module):
    def forward(self, images):
        if len(images) > 2 and not (mark := pathlib.Path({mark!r})).exists():
            mark.touch()
            os._exit(1)
        return torch.nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)
"""


@pytest.mark.long
def test_features_outlive_a_lost_process_and_ray_prints_no_error(tmp_path):
    write_dataset(tmp_path / "data")
    (tmp_path / "mortal.py").write_text(PLUGIN.format(mark=str(tmp_path / "died")))
    train = TINY["train"] | {"freeze_encoder": True}
    experiment = write_experiment(
        tmp_path, datasets=["data"], encoder="mortal:Mortal", train=train, shard_cache="cache"
    )
    small = "seeds=1", "targets=[a]", "methods=[erm]", "wandb=false", "report=false"
    result = ssel("run", experiment, *small, "--out", tmp_path / "out")
    assert (tmp_path / "died").exists() and "object store" not in result.stdout + result.stderr
