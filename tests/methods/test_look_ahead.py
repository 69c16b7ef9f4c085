"""MLDG, MASF and DFAS."""

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.nn.functional import normalize

import ssel
from ssel.config import TrainConfig
from ssel.encoders import Encoded
from ssel.look_ahead import step_gradients
from ssel.methods import dfas, masf
from ssel.network import Prediction, Predictor, probe
from ssel.objective import objective
from ssel.pool import Pool
from ssel.registry import METHODS
from ssel.testing import check_method
from tests.methods.parts import Perceptron, batch_of, method, model_of, near, pass_of, tensor
from tests.samples import CPU, tensor_sources, tiny_recipe

UNSCALED = torch.amp.GradScaler("cpu", enabled=False)


def gradient_of(model, batch):
    return step_gradients(model, batch, TrainConfig(), CPU, [*model.parameters()], UNSCALED)[1]


class Parabola(Predictor):
    """Each input's loss is half its squared distance from the one weight."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

    def forward(self, encoded):
        return Prediction(self.weight - encoded.features, None)

    def loss(self, prediction, labels):
        return prediction.logits[:, 0] ** 2 / 2, {}


@pytest.mark.parametrize(("second_order", "expected"), [(False, -3.9), (True, -3.61)])
def test_mldgs_held_out_gradient_reaches_the_weights(second_order, expected):
    model = model_of(method("mldg", inner_lr=0.1, second_order=second_order))
    model.network.predictor = Parabola()
    assert gradient_of(model, batch_of(tensor([[1], [3]]), domains=2, step=0))[0].item() == near(expected)


@pytest.mark.parametrize("second_order", [False, True])
@pytest.mark.parametrize("name", ["mldg", "masf", "dfas"])
def test_the_gradient_is_that_of_the_unrolled_step(name, second_order):
    rule = method(name, width=5, inner_lr=0.3, second_order=second_order)
    model = model_of(rule, method("irm", anneal=0, weight=0.5), encoder=Perceptron(4, 5))
    batch = batch_of(8 * torch.randn(24, 4, dtype=torch.float64), torch.arange(24) // 2 % 3, domains=3)
    weights = dict(model.named_parameters())

    meta_train, meta_test = rule.episode(batch)
    found = objective(model, meta_train, TrainConfig(), CPU)
    inner = torch.autograd.grad(found.total(), [*weights.values()], create_graph=True, materialize_grads=True)
    inner = [own if second_order else own.detach() for own in inner]
    if name == "masf":
        inner = [own * (2 / own.norm().clamp(min=2)) for own in inner]
    ahead = {key: weight - 0.3 * own for (key, weight), own in zip(weights.items(), inner, strict=True)}
    losses = functional_call(model, ahead, lambda: rule.meta_losses(probe(model.network, meta_test, CPU)))
    total = found.total() + found.scaled(sum(losses.values()))

    assert all(loss > 0 for loss in losses.values())
    expected = torch.autograd.grad(total, [*weights.values()], materialize_grads=True)
    torch.testing.assert_close(list(gradient_of(model, batch)), list(expected))


@pytest.mark.long
def test_second_order_resumes_and_works_across_workers():
    names = ["mldg", "masf", "dfas"]
    options = {name: {"second_order": True, "inner_lr": 0.05} for name in names}
    check_method(*map(METHODS.get, names), options=options)


def test_masfs_class_alignment():
    logits, answers = tensor([[[2, 0], [0, 2]], [[1, 0], [0, 2]]]), torch.eye(2).expand(2, 2, 2)
    assert masf.misalignment(logits, answers, 2).item() == near(0.013575)
    lacking = torch.tensor([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])
    assert masf.misalignment(tensor([[[9, 0], [0, 2]], [[0, 2], [0, 2]]]), lacking, 2).item() == near(0)


@pytest.mark.parametrize(("kind", "expected"), [("triplet", 5.75), ("contrastive", 184 / 6)])
def test_masfs_clustering(kind, expected):
    own = method("masf", width=1, classes=2, local_loss=kind, local_weight=2)
    own.metric = torch.nn.Identity()
    p = pass_of(tensor([[0], [2], [3], [7]]), domains=2, labels=[0, 0, 1, 1])
    assert own.meta_losses(p)["local_loss"].item() == near(2 * expected)


def test_masf_draws_the_same_classes_in_every_domain():
    pool = Pool([ssel.Domain.from_tensors(*own) for own in tensor_sources(3).values()])
    rng = np.random.default_rng(0)
    picked = method("masf").pick(rng.integers(30, size=(3, 8)) + pool.starts[:3, None], pool, rng)
    assert (pool.labels[picked] == pool.labels[picked[0]]).all()
    assert (pool.domains[picked].T == [0, 1, 2]).all()


@pytest.mark.parametrize(("margin", "expected"), [(0.2, 3.048587), (0, 1.701413)])
def test_dfas_head_ignores_the_features_length(margin, expected):
    head = method("dfas", classes=2, margin=margin).predictor().double()
    head.weight.data = 3 * torch.eye(2, dtype=torch.float64)
    prediction = head(Encoded(None, tensor([[0.6, 0.8], [6, 8]])))
    assert head.loss(prediction, torch.tensor([0, 0]))[0].tolist() == near([expected] * 2)


@pytest.mark.parametrize(("rate", "expected"), [(0.5, [1, 2]), (0, [0, 3])])
def test_dfas_split(rate, expected):
    losses, gradients = torch.tensor([0.9, 0.5, 0.4, 0.8]), torch.tensor([[2.0], [-1], [-1], [1]])
    hard = dfas.hardest_part(losses, gradients, torch.ones(4, 1), torch.arange(4) % 2 == 1, rate)
    assert hard.nonzero().flatten().tolist() == expected


def test_dfas_split_is_harder_to_learn_than_random_ones():
    """By the exact loss after a step on the other part, which the split only approximates."""
    model = model_of(method("dfas", width=8))
    head, features, labels = model.network.predictor, torch.randn(200, 8).double(), torch.arange(200) % 3

    def losses(weight):
        return head.loss(functional_call(head, {"weight": weight}, (Encoded(None, features),)), labels)[0]

    def after_a_step(is_hard):
        (gradient,) = torch.autograd.grad(losses(head.weight)[~is_hard].mean(), head.weight)
        return losses(head.weight - 0.05 * gradient)[is_hard].mean()

    answers, splits = torch.eye(3)[labels], [torch.randperm(200) < 100 for _ in range(50)]
    residuals = 7.5 * ((head(Encoded(None, features)).logits - 1.5 * answers).softmax(dim=1) - answers)
    found = dfas.hardest_part(losses(head.weight), residuals, normalize(features), splits[0], 0.05)
    assert found.sum() == 100 and after_a_step(found) > 1.3 * max(map(after_a_step, splits))


def test_dfas_trains_on_one_domain_and_each_ablation_differs():
    def train(sources=2, **options):
        recipe = tiny_recipe("dfas", options={"dfas": options})
        return ssel.fit(tensor_sources(sources, noise=200), recipe, hardware=CPU)

    assert all(row["dfas_split_loss_2"] > row["dfas_split_loss_1"] for row in train(1).history[1:])
    usual = train().history[-1]["val_loss"]
    for ablation in ({"split": "random"}, {"split": "domain"}, {"l2_head": False}):
        assert train(**ablation).history[-1]["val_loss"] != usual
