import pytest

from orchestrator.cluster.nodes import NodeKind
from orchestrator.planning.grid_config import GridConfig
from orchestrator.training.placement import Placement, gpu_share, place
from ssel import InputError, Recipe
from ssel.memory import host_bytes

GIB = 2**30
LAPTOP = [NodeKind(cpus=8, gpus=0, memory=12 * GIB, count=1)]
CLOUD = [NodeKind(cpus=0, gpus=0, memory=0, count=1), NodeKind(cpus=8, gpus=1, memory=0, count=6)]


@pytest.mark.parametrize(
    ("nodes", "trials", "worker_gib", "options", "expected"),
    [
        (LAPTOP, 1, 1, {}, Placement(1, threads=8, gpus=0, slots=1)),
        (LAPTOP, 120, 1, {}, Placement(1, threads=1, gpus=0, slots=8)),
        (LAPTOP, 120, 5, {}, Placement(1, threads=4, gpus=0, slots=2)),
        (LAPTOP, 120, 1, {"workers": 8}, Placement(8, threads=1, gpus=0, slots=1)),
        (LAPTOP, 120, 1, {"cpus": 4}, Placement(1, threads=4, gpus=0, slots=2)),
        (CLOUD, 120, 1, {}, Placement(1, threads=2, gpus=1, slots=6)),
        (CLOUD, 120, 1, {"gpus": 0.25}, Placement(1, threads=2, gpus=0.25, slots=24)),
        (CLOUD, 120, 1, {"workers": 2}, Placement(2, threads=2, gpus=1, slots=3)),
    ],
)
def test_cores_cards_and_memory_are_filled_but_not_exceeded(nodes, trials, worker_gib, options, expected):
    assert place(GridConfig(**options), nodes, trials, lambda: worker_gib * GIB) == expected


@pytest.mark.parametrize("options", [{"gpus": 1}, {"workers": 9}, {"cpus": 16}])
def test_a_request_that_can_never_be_met_is_refused(options):
    with pytest.raises(InputError, match="can offer 8 CPUs and 0 GPUs"):
        place(GridConfig(**options), LAPTOP, 1, lambda: GIB)


@pytest.mark.parametrize(
    ("step_gib", "data_gib", "trials_per_card", "share"),
    [
        (1, 0, 100, 0.25),
        (1, 0, 1.5, 0.5),
        (3, 0, 100, 0.333),
        (3, 3, 100, 0.5),
        (3, 50, 100, 0.333),
        (20, 0, 9, 1),
    ],
)
def test_trials_share_a_16_gib_card_by_their_memory(step_gib, data_gib, trials_per_card, share):
    assert gpu_share(step_gib * GIB, data_gib * GIB, 16 * GIB, trials_per_card) == share


def test_the_memory_planned_for_the_papers_step_covers_its_measured_peak_in_fp32():
    assert 5.4 < host_bytes(Recipe(pretrained=False), images=96) / GIB < 6
