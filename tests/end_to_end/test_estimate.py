import re

import pytest

from orchestrator.commands.estimate import training_seconds
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from ssel.timing import Timing
from tests.end_to_end.commands import ssel


def test_it_prints_time_disk_and_memory_and_writes_nothing(finished_run, tmp_path):
    shown = ssel("estimate", finished_run.experiment, f"shard_cache={tmp_path / 'cache'}").stdout
    # 185 images of 16 x 16 x 3 bytes and 3 unreadable files, in a shard and in the node's store.
    assert re.search(
        r"36 trials\n.*\nTiming.*\n(.*images/s.*\n){2}"
        r"Time: [\d.]+ hours.*\nDisk: .* 28\d\.\d kB more.*\nMemory: ",
        shown,
    )
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("slots", "seconds"), [(1, 10 * 42 * 3), (2, 10 * (18 * 3 / 2 + 24 * 2)), (99, 10 * (3 + 24))]
)
def test_the_arithmetic_follows_the_rungs_and_the_slots(finished_run, slots, seconds):
    overrides = {"datasets": finished_run.experiment.parent / "hard", "encoder": "small_cnn", "seeds": 1}
    settings = read_settings("full_grid", overrides | {"train.steps_per_epoch": 10})
    plan = make_plan(parse_experiment(settings), need_data=True)
    a_second_a_step = dict.fromkeys(plan.workloads(), Timing(1, *[0] * 8))
    assert training_seconds(plan, slots, a_second_a_step) == pytest.approx(seconds)
