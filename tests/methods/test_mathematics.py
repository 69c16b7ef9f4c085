"""Each method's defining term, against worked values or a slow and obvious version."""

import math
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ssel.config import TrainConfig
from ssel.functional import Beta
from ssel.methods import mixstyle, sagnet
from ssel.methods.miro import surprise
from ssel.methods.swad import SWAD, find_valley
from ssel.objective import Objective, gradients, objective
from tests.methods.parts import (
    STEPS,
    AsFeatures,
    Perceptron,
    batch_of,
    method,
    model_of,
    near,
    pass_of,
    penalty,
    tensor,
)
from tests.samples import CPU


def test_vrex():
    losses = tensor([1, 2, 3])
    (total := losses.mean() + penalty(method("vrex"), pass_of(losses, 3))).backward()
    assert (total.item(), *losses.grad.tolist()) == near((8.666667, -19 / 3, 1 / 3, 7))


@pytest.mark.parametrize("name", ["vrex", "irm"])
def test_the_weight_is_one_until_the_anneal_ends_and_then_the_optimizer_is_reset(name):
    own, resets = method(name, weight=7), []
    assert [own.weight(batch_of([0], step=step)).item() for step in (0, 9, 10)] == [1, 1, 7]
    for step in range(STEPS):
        own.between_steps(
            SimpleNamespace(steps_done=step, reset_optimizer=lambda step=step: resets.append(step))
        )
    assert resets == [10]


def test_irm():
    own, p = method("irm"), pass_of(tensor([[2, 0, -1], [0.5, 1, 0]]), labels=[0, 2])
    assert penalty(own, p).item() / 100 == near(-0.233945) and own.scale(p.batch).item() == near(0.01)


def test_irm_is_the_product_of_two_halves_slopes():
    logits, labels = (
        torch.randn(8, 3, dtype=torch.float64, generator=torch.manual_seed(0)),
        torch.arange(8) % 3,
    )

    def slope(rows):
        return torch.autograd.grad(cross_entropy(logits[rows] * (scale := tensor(1.0)), labels[rows]), scale)[
            0
        ]

    expected = (slope([0, 2]) * slope([1, 3]) + slope([4, 6]) * slope([5, 7])) / 2
    assert penalty(method("irm", weight=1), pass_of(logits, 2, labels)).item() == near(expected.item())


@pytest.mark.parametrize(("name", "expected"), [("coral", 12.5), ("mmd", 4.006327)])
def test_coral_and_mmd(name, expected):
    x, y, z = [[0, 0], [2, 2]], [[1, 0], [1, 4]], [[3, 1], [0, 0]]

    def gap(*domains):
        return penalty(
            method(name), pass_of(tensor([row for own in domains for row in own]), len(domains))
        ).item()

    assert (gap(x, y), gap(x, x)) == near((expected, 0))
    assert gap(x, y, z) == near(sum(gap(*pair) for pair in combinations([x, y, z], 2)) / 3)


@pytest.mark.parametrize(
    ("ramp", "expected"), [("linear", [0.1, 0.5, 1]), ("sigmoid", [0.462117, 0.986614, 1])]
)
def test_ramps(ramp, expected):
    own = method("coral", weight=2, ramp=ramp, ramp_over=0.1)
    assert [own.weight(batch_of([0], step=step)).item() / 2 for step in (0, 4, 99)] == near(expected)


def test_groupdro():
    own, p = method("groupdro", eta=0.5), pass_of(losses := tensor([1, 2, 3]), 3)
    (total := own.reduce(p)).backward()
    first, second = (own.after_step(p, None)["groupdro_q"].tolist() for _ in range(2))
    assert total.item() == near(2.320157) and losses.grad.tolist() == near(first)
    assert first + second == near([0.186324, 0.307196, 0.506480, 0.090031, 0.244728, 0.665241])


def test_groupdro_leaves_a_domain_that_was_not_drawn_alone():
    own = method("groupdro", eta=math.log(3))
    assert own.after_step(pass_of(tensor([0, 1]), 2), None)["groupdro_q"].tolist() == near(
        [1 / 6, 1 / 2, 1 / 3]
    )


@pytest.mark.parametrize(("tau", "expected"), [(1, [4, 0, -4, 0]), (0, [2, 1, -2, 1])])
def test_andmask(tau, expected):
    slopes = tensor([[1, 2, -1, 3], [2, -1, -3, 1], [3, 2, -2, -1]]).detach()
    weights = tensor([0] * 4)
    model = SimpleNamespace(owner=lambda hook: method("andmask", tau=tau))
    for penalties, added in [({}, 0), ({"other": 10 * weights.sum()}, 10)]:
        found = Objective(pass_of(losses := slopes @ weights, 3), losses.mean(), penalties, None)
        (gradient,) = gradients(model, found, [weights], torch.amp.GradScaler(enabled=False))
        assert (gradient - added).tolist() == near(expected)


def test_andmask_passes_the_domains_apart_only_where_that_changes_nothing():
    own = [method("andmask", width=4), method("jigen", width=4, probability=0.3)]
    model = model_of(*own, encoder=Perceptron(243, 4))
    batch = batch_of(torch.rand(12, 3, 9, 9).double(), torch.arange(12) % 3, 3)
    apart = objective(model, batch, TrainConfig(dropout=0.2), CPU)
    joined = replace(apart, p=replace(apart.p, losses_apart=()))
    weights, scaler = [*model.parameters()], torch.amp.GradScaler(enabled=False)
    assert len(apart.p.losses_apart) == 3
    torch.testing.assert_close(*(gradients(model, found, weights, scaler) for found in (apart, joined)))
    model.network.encoder.append(nn.BatchNorm1d(4).double())
    assert not objective(model, batch, TrainConfig(), CPU).p.losses_apart


def test_dann_reverses_the_encoders_gradient_alone():
    own, features = method("dann", weight=0.3), torch.randn(6, 2, dtype=torch.float64, requires_grad=True)
    p, inputs = pass_of(features, 3), [features, *own.parameters()]
    plain = torch.autograd.grad(cross_entropy(own.discriminator(features), p.batch.domains), inputs)
    torch.testing.assert_close(torch.autograd.grad(penalty(own, p), inputs), (-0.3 * plain[0], *plain[1:]))


def test_sagnet(monkeypatch):
    own, features = method("sagnet", width=4), tensor([[1, 2, 3, 6], [0, 10, 40, 10]])
    encoded, p = AsFeatures()(features), pass_of(features, labels=[0, 1])
    monkeypatch.setattr(sagnet, "shuffled", lambda count, like: torch.tensor([0, 1]))
    torch.testing.assert_close(own.rework(encoded, p.batch, None), encoded)

    monkeypatch.setattr(sagnet, "shuffled", lambda count, like: torch.tensor([1, 0]))
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.25))
    mixed = own.rework(encoded, p.batch, None)
    assert (mixed.features[0].mean().item(), mixed.features[0].var().item()) == pytest.approx(
        (12, 14 / 12 + 225), 1e-5
    )
    torch.testing.assert_close(mixed.feature_map.flatten(1), mixed.features)

    variance, mean = torch.var_mean(features, dim=1, keepdim=True)
    swapped = ((features - mean) / variance.sqrt()).flip(0).detach() * variance.sqrt() + mean
    expected = (
        cross_entropy(own.style_head(swapped), p.batch.labels),
        -0.1 * own.style_head(swapped).log_softmax(1).mean(),
    )
    ends = [features, own.style_head.weight]
    wanted = [
        torch.autograd.grad(loss, end, retain_graph=True)[0]
        for loss, end in zip(expected[::-1], ends, strict=True)
    ]
    torch.testing.assert_close([*torch.autograd.grad(penalty(own, p), ends)], wanted, atol=1e-4, rtol=1e-4)
    nn.init.zeros_(own.style_head.weight), nn.init.zeros_(own.style_head.bias)
    assert own.penalty(p, None)["adversarial_loss"].item() == near(0.1 * math.log(3))


@pytest.mark.parametrize("domains", [1, 3])
def test_mixup_blends_the_losses_of_a_ring_of_domains(domains):
    own, inputs, labels = (
        method("mixup", width=6),
        torch.eye(6, dtype=torch.float64),
        torch.tensor([0, 0, 1, 1, 2, 0]),
    )
    own.beta.table.fill_(0.25)
    p = objective(model_of(own), batch_of(inputs, labels, domains), TrainConfig(), CPU).p
    partner = (p.batch.inputs - 0.75 * inputs).argmax(dim=1)
    torch.testing.assert_close(p.batch.inputs, 0.75 * inputs + 0.25 * inputs[partner])
    assert sorted(partner.tolist()) == [*range(6)] and (
        domains == 1 or (partner // 2 != p.batch.domains).all()
    )
    losses = [cross_entropy(p.prediction.logits, own, reduction="none") for own in (labels, labels[partner])]
    torch.testing.assert_close(p.loss, 0.75 * losses[0] + 0.25 * losses[1])


def test_beta_has_its_distributions_moments():
    draws = Beta(0.2)(100_000)
    assert (draws.mean().item(), draws.var().item()) == pytest.approx((0.5, 1 / (4 * 1.4)), abs=0.01)


def test_mixstyle(monkeypatch):
    monkeypatch.setattr(mixstyle, "shuffled", lambda count, like: torch.tensor([1, 0]))
    stages, maps = dict.fromkeys(range(5), 1), tensor([[1, 3], [10, 14]]).view(2, 1, 2, 1)
    own = method("mixstyle", stages=stages, probability=1)
    own.beta.table.fill_(0.5)
    mixed = own.restyle(1, maps)
    assert mixed[0].flatten().tolist() == near([5.5, 8.5]) and own.restyle(3, maps) is maps
    # No gradient passes through the statistics.
    assert torch.autograd.grad(mixed[0, 0, 0, 0], maps)[0].flatten().tolist() == near([1.5, 0, 0, 0])
    torch.testing.assert_close(method("mixstyle", stages=stages, probability=0).restyle(1, maps), maps)


def test_rsc_mutes_the_strongest_features_of_the_samples_that_lose_most():
    own = method("rsc", width=3, classes=2)
    assert own.kept_features(tensor([[1, 2, 3]])).tolist() == [[True, True, False]]
    model = model_of(own)
    model.network.predictor.linear.weight.data = tensor([[1, 2, 3], [0, 0, 0]]).detach() / 10
    features = tensor([[1, 1, 1], [1, 1, 5], [1, 1, 0.1]])
    seen = own.rework(AsFeatures()(features), batch_of(features), model.network).features
    assert seen.tolist() == [[1, 1, 1], [1, 1, 0], [1, 1, 0.1]]


def test_miro():
    anchor, variance = torch.randn(2, 3, 4, 4, dtype=torch.float64), tensor([0.1] * 3)
    assert [surprise(anchor + gap, anchor, variance).item() for gap in (0, 1)] == near([-1.151293, 3.848707])


def one_weight(own):
    network = nn.Linear(1, 1, bias=False).double()
    nn.init.zeros_(network.weight)
    own.attach(network)
    return network


@pytest.mark.parametrize(
    ("options", "steps", "weights", "expected"),
    [
        ({"decay": 0.9}, [97, 98, 99], [1, 1, 1], 0.271),
        ({}, [0], [1], 0.9),
        ({"uniform": True}, range(5), [50, 50, 1, 2, 6], 3),
    ],
)
def test_ema(options, steps, weights, expected):
    network = one_weight(own := method("ema", **options))
    for step, weight in zip(steps, weights, strict=True):
        nn.init.constant_(network.weight, weight)
        own.after_step(pass_of(torch.zeros(1), step=step), network)
    assert network.weight.item() == weights[-1]
    own.set_weights(SimpleNamespace(network=network))
    assert network.weight.item() == near(expected)


WORKED_LOSSES = [1, 0.6, 0.5, 0.55, 0.6, 0.7, 0.9, 0.95, 1, 0.1]


def test_swads_valley():
    assert find_valley(WORKED_LOSSES[:9], SWAD.Config(end_patience=2)) == near((2, 6, 0.715))


@pytest.mark.parametrize(
    ("losses", "first", "last"),
    [
        (WORKED_LOSSES, 2, 5),
        ([1, 0.5, 0.5, 0.5, 9, 0.5, 0.5, 0.5, 0.5, 9], 1, 9),
        ([0.1, 9, 9, 9, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1], 0, 0),
        ([*range(10, 0, -1)], 9, 9),
    ],
)
def test_swad_averages_every_step_of_the_valley(losses, first, last):
    network, recomputed = one_weight(own := method("swad", interval=0.1, end_patience=2)), []
    run = SimpleNamespace(network=network, recompute_batch_norm=lambda: recomputed.append(True))
    run.validation_loss = lambda: losses[run.steps_done // 10 - 1]
    for run.steps_done in range(1, STEPS + 1):
        nn.init.constant_(network.weight, run.steps_done**2)
        own.after_step(None, network)
        own.between_steps(run), own.between_steps(run)
    own.set_weights(run)
    steps = range(10 * first + 1, 10 * last + 11)
    assert network.weight.item() == near(sum(step**2 for step in steps) / len(steps)) and recomputed


def test_fourier_blends_amplitudes_and_keeps_the_phase(monkeypatch):
    images = 0.4 + 0.2 * torch.rand(2, 3, 8, 8, dtype=torch.float64)
    monkeypatch.setattr("ssel.methods.fourier.shuffled", lambda *_: torch.tensor([1, 0]))
    monkeypatch.setattr(torch, "rand", lambda *shape, device: torch.full(shape, 0.25))
    before, after = (
        torch.fft.fft2(own) for own in (images, method("fourier").augment(batch_of(images)).inputs)
    )
    torch.testing.assert_close(after, before.sgn() * (0.75 * before.abs() + 0.25 * before.abs().flip(0)))


def test_randconv_blends_each_image_with_its_own_convolution_at_the_same_contrast(monkeypatch):
    images = 0.4 + 0.2 * torch.rand(2, 3, 8, 8, dtype=torch.float64)
    kernels = torch.zeros(2, 3, 3, 3, 3)
    kernels[..., 1, 1] = torch.stack([5 * torch.eye(3).flip(0), -2 * torch.eye(3)])  # swap, and invert
    monkeypatch.setattr(torch, "rand", lambda *shape, device: torch.full(shape, 0.25))
    monkeypatch.setattr(torch, "randn", lambda *shape, device: kernels.view(shape))
    centred = images - (mean := images.mean(dim=(2, 3), keepdim=True))
    filtered = mean + torch.stack([centred[0].flip(0), -centred[1]])
    changed = method("randconv").augment(batch_of(images)).inputs
    torch.testing.assert_close(changed, 0.75 * images + 0.25 * filtered)
