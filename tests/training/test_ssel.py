import math

import pytest
import torch

import ssel
from ssel.batch import Batch
from ssel.encoders import Encoded
from ssel.methods.ssel import SSEL, focal_loss, shares, vote_weights
from ssel.network import Network, Pass, Prediction, Shapes
from tests.samples import CPU, tensor_sources, tiny_recipe

LABELS = torch.tensor([0, 2])
HEAD_LOGITS = torch.tensor([[[2, 0, -1], [1, 0, 0]], [[0.5, 1, 0], [0, 2, 1]]], dtype=torch.float64)


def near(*values):
    return pytest.approx(values, abs=1e-5)


def one_step(**options):
    """A method and its network after an epoch that consists of the worked batch."""
    method = SSEL(SSEL.Config(head_block="none", **options), Shapes(3, 3, 3, 1)).double()
    network = Network(torch.nn.Identity(), method.predictor()).double()
    logits = HEAD_LOGITS.clone().requires_grad_()
    prediction = Prediction(logits.mean(dim=1), logits)
    p = Pass(
        Batch(logits, LABELS, LABELS, 0, 1),
        None,
        prediction,
        *network.predictor.loss(prediction, LABELS),
        {},
        CPU,
    )
    p.loss.mean().backward()
    with torch.no_grad():
        method.after_step(p, network)
    return p, logits.grad, method.after_epoch(network), network


def test_worked_losses_weights_and_gradient():
    p, gradient, _, _ = one_step()
    assert tuple(p.extras["head_losses"].tolist()) == near(0.925058, 0.451015)
    assert tuple(p.extras["loss_weights"].tolist()) == near(0.672245, 0.327755)
    assert (p.loss.mean().item(),) == near(0.769688)
    assert tuple(gradient[0, 0].tolist()) == near(-0.052504, 0.038384, 0.014121)


def test_worked_vote_and_prediction():
    _, _, logged, network = one_step()
    assert tuple(logged["vote_weight"].tolist()) == near(0.327755, 0.672245)
    network.predictor.bias.data.copy_(HEAD_LOGITS[0, :, None])
    voted = network.predictor(Encoded(None, torch.zeros(1, 3, dtype=torch.float64))).logits
    assert tuple(voted[0].tolist()) == near(1.327755, 0, -0.327755)


def test_worked_three_heads():
    losses = torch.tensor([0.9, 0.3, 0.6], dtype=torch.float64)
    assert tuple(shares(losses).tolist()) == near(1 / 2, 1 / 6, 1 / 3)
    assert ((shares(losses) * losses).sum().item(),) == near(0.7)
    assert tuple(vote_weights(losses).tolist()) == near(1 / 4, 5 / 12, 1 / 3)


def test_vanishing_losses_and_a_single_head_have_defined_weights():
    assert shares(torch.zeros(4)).tolist() == vote_weights(torch.zeros(4)).tolist() == [0.25] * 4
    assert vote_weights(torch.tensor([0.3])).tolist() == [1]


def test_focal_loss():
    half = torch.tensor(math.log(2), dtype=torch.float64)
    assert (focal_loss(half, 2).item(), focal_loss(half, 0).item()) == near(0.173287, math.log(2))
    certain = torch.zeros(1, requires_grad=True)
    focal_loss(certain, 0.5).backward()
    assert certain.grad.isfinite()


@pytest.mark.parametrize(
    ("vote", "expected"),
    [
        ("uniform", (0.5, 0.5)),
        ((1, 3), (0.25, 0.75)),
        ("reciprocal", (0.327755, 0.672245)),
        ("accuracy", (0.5, 0.5)),
    ],
)
def test_other_votes(vote, expected):
    assert tuple(one_step(vote=vote)[2]["vote_weight"].tolist()) == near(*expected)


def test_other_head_losses():
    ce = torch.stack(
        [torch.nn.functional.cross_entropy(HEAD_LOGITS[:, h], LABELS, reduction="none") for h in (0, 1)]
    )
    assert tuple(one_step(head_losses=("ce", "ce"))[0].extras["head_losses"].tolist()) == near(
        *ce.mean(1).tolist()
    )
    a, b = ce.mean(dim=1), ((1 - (-ce).exp()) ** 2 * ce).mean(dim=1)
    mixed = one_step(head_losses="mixed")[0].extras["head_losses"]
    assert tuple(mixed.tolist()) == near(*((a * a + b * b) / (a + b)).tolist())


def test_each_head_has_the_papers_size_and_its_own_start():
    heads = SSEL(SSEL.Config(heads=3), Shapes(512, 512, 7, 3)).predictor()
    assert sum(parameter.numel() for parameter in heads.parameters()) == 3 * 266_759
    first, second, _ = heads.blocks.convolution.weight.chunk(3)
    assert not torch.equal(first, second)


def test_a_head_depends_on_its_own_block_alone():
    heads = SSEL(SSEL.Config(head_block="conv3x3"), Shapes(4, 4, 3, 1)).predictor()
    heads(Encoded(torch.randn(5, 4, 2, 2), None)).head_logits[:, 1].square().sum().backward()
    first, second = heads.blocks.convolution.weight.grad.chunk(2)
    assert not first.any() and second.any()


def test_the_pointwise_block_is_a_convolution_with_batch_norm():
    blocks, maps = SSEL(SSEL.Config(), Shapes(4, 4, 3, 1)).predictor().blocks, torch.randn(5, 4, 2, 3)
    convolved = torch.conv2d(maps, blocks.convolution.weight[:, :, None, None])
    torch.testing.assert_close(blocks(maps), torch.nn.BatchNorm2d(8)(convolved).relu().mean(dim=(2, 3)))


def test_one_plain_head_is_erm():
    plain = tiny_recipe(options={"ssel": {"heads": 1, "head_block": "none"}})
    one_head, erm = (
        ssel.fit(tensor_sources(), recipe, hardware=CPU) for recipe in (plain, tiny_recipe("erm"))
    )
    assert [row["train_loss"] for row in one_head.history] == pytest.approx(
        [r["train_loss"] for r in erm.history]
    )
