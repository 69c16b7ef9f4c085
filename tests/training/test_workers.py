import os

import pytest
import torch
import torch.distributed as dist

import ssel
from ssel import workers
from ssel.domain import as_domain
from ssel.evaluate import evaluate
from ssel.methods.ssel import shares
from tests.samples import CPU, same_weights, tensor_sources, tiny_recipe


def observe():
    seen = {}
    domains = [as_domain(data) for data in tensor_sources().values()]
    torch.manual_seed(0)
    network = tiny_recipe().build(3, 2, CPU).network
    seen["evaluations"] = [vars(evaluate(network, domains[0].take(slice(n)), 16, CPU, 5)) for n in (1, 7, 29)]
    return seen


def as_worker(rank, folder):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    seen = {"same": observe(), "weights": shares(workers.mean(torch.tensor([[0.9, 0.1], [0.3, 0.3]][rank])))}
    for name, options in [("through", {}), ("paused", {"until_epoch": 1}), ("resumed", {})]:
        checkpoint = None if name == "through" else folder / "checkpoint.pt"
        result = ssel.fit(tensor_sources(), tiny_recipe(), hardware=CPU, checkpoint=checkpoint, **options)
        seen[name] = result.history, result.network.state_dict()
        dist.barrier()
    torch.save(seen, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(as_worker, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def test_two_workers_give_one_workers_evaluations(ranks):
    alone = observe()
    for seen in ranks:
        torch.testing.assert_close(seen["same"], alone, rtol=1e-4, atol=1e-6, check_stride=False)


def test_loss_weights_come_from_the_global_losses(ranks):
    assert [seen["weights"].tolist() for seen in ranks] == [pytest.approx([0.75, 0.25])] * 2


def test_workers_end_with_one_model_also_after_resuming(ranks):
    history, weights = ranks[0]["through"]
    for other_history, other_weights in (ranks[1]["through"], ranks[0]["resumed"], ranks[1]["resumed"]):
        assert other_history == history and same_weights(other_weights, weights)
