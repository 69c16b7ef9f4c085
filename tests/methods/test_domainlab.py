"""The defining terms of DIVA, HDUVA, JiGen, DIAL, MatchDG and Fishr."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence
from torch.nn.functional import cross_entropy

import ssel
from ssel.config import TrainConfig
from ssel.encoders import Encoded
from ssel.methods import hduva, jigen, matchdg
from ssel.network import Pass, Prediction
from ssel.objective import objective
from ssel.pool import Pool
from ssel.variational import Gaussian, pixel_surprise
from tests.methods.parts import Perceptron, batch_of, method, model_of, near, pass_of, penalty, tensor
from tests.samples import CPU, tensor_domain


def images(count=12):
    return torch.rand(count, 3, 9, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def one_pass(name, relabel=lambda domains: domains, step=99, **options):
    torch.manual_seed(0)
    model = model_of(method(name, width=4, **options), encoder=Perceptron(243, 4))
    batch = batch_of(images(), torch.arange(12) % 3, domains=3, step=step)
    return model, objective(model, batch._replace(domains=relabel(batch.domains)), TrainConfig(), CPU)


def test_the_evidence_bounds_parts():
    one = torch.ones(1, 1)
    assert Gaussian(one, one / 2).divergence(Gaussian(0 * one, one)).item() == near(0.818147)
    assert pixel_surprise(one / 2, one / 2, one * math.log(0.1)).item() == pytest.approx(4.629004, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "beta"),
    [*(("diva", f"beta_{code}") for code in "ydx"), ("hduva", "beta_d"), ("hduva", "beta_t")],
)
def test_each_beta_weighs_a_divergence_of_its_own(name, beta):
    def divergence(step=99, **options):
        return one_pass(name, step=step, zx_dim=2, gamma_y=10, **options)[1].penalties[f"{name}_kl"].item()

    assert divergence(**{beta: 3}) - divergence() == near(2 * (divergence() - divergence(**{beta: 0})))
    assert divergence(**{beta: 0}) < divergence() and divergence(step=10) == near(divergence() / 3)


def test_diva_adds_its_terms_over_gamma_y_and_only_it_reads_domain_labels():
    usual, halved = (one_pass("diva", gamma_y=gamma)[1].penalties for gamma in (1e5, 2e5))
    assert usual.keys() == {"diva_domain_loss", "diva_reconstruction", "diva_kl"}
    assert all(usual[name] > 0 and usual[name].item() == near(2 * halved[name].item()) for name in usual)
    for name in ("diva", "hduva", "jigen"):
        is_same = one_pass(name)[1].total() == one_pass(name, lambda domains: (domains + 1) % 3)[1].total()
        assert is_same == (name != "diva")


def test_hduvas_topics_are_dirichlet():
    torch.manual_seed(0)
    exact = Dirichlet(torch.tensor([0.05, 0.7, 4.0]))
    drawn = hduva.sample_dirichlet(exact.concentration.expand(40_000, 3))
    torch.testing.assert_close([drawn.mean(0), drawn.var(0)], [exact.mean, exact.variance], rtol=0.1, atol=0)
    expected = kl_divergence(exact, Dirichlet(torch.ones(3)))
    torch.testing.assert_close(hduva.divergence_from_flat(exact.concentration[None]), expected)


def test_jigens_shuffles_are_far_apart_and_can_be_undone():
    orders, whole = torch.tensor(jigen.distant_orders(31)), torch.rand(32, 3, 11, 11)
    assert ((orders[:, None] != orders).sum(dim=2) + 9 * torch.eye(32)).min() >= 6
    shuffled = jigen.shuffle_tiles(whole, orders)
    assert [*map(torch.equal, shuffled, whole)] == [True] + [False] * 31
    assert torch.equal(jigen.shuffle_tiles(shuffled, orders.argsort(dim=1)), whole)


def test_jigen_names_the_shuffle_and_classifies_whole_images_only():
    model, found = one_pass("jigen", probability=0.3)
    p, (own,) = found.p, model.methods
    is_whole = p.batch.puzzles == 0
    assert 0 < is_whole.sum() < 12 and torch.equal(p.loss > 0, is_whole)
    assert torch.equal((p.batch.inputs == images()).flatten(1).all(dim=1), is_whole)
    expected = 0.1 * cross_entropy(own.head(p.encoded.features), p.batch.puzzles)
    assert (found.total() - found.task_loss).item() == near(expected.item())


@pytest.mark.parametrize(("radius", "moved"), [(0.031, 0.009), (0.005, 0.005)])
def test_dials_steps_add_up_and_raise_the_loss(radius, moved):
    own = method("dial", width=1, classes=2, noise=0, radius=radius)
    model = model_of(own, encoder=Perceptron(243, 1))
    found = objective(model, batch_of(0.1 + 0.8 * images(), torch.arange(12) % 2), TrainConfig(), CPU)
    change = (own.attack(found.p, model.network) - found.p.batch.inputs).abs()
    assert (change.min().item(), change.max().item()) == near((moved, moved))
    assert 0.1 * found.task_loss < found.penalties["dial_adversarial_loss"] < 0.15 * found.task_loss


def test_matchdgs_two_phases():
    """Both images of the match have a cosine of 0.8 with each other, and of 0.2 and -0.4 with the others."""
    across = math.sqrt(0.1)

    def other(cosine):
        return [(along := cosine / math.sqrt(0.9)), 0, math.sqrt(1 - along**2)]

    features = tensor([other(0.2), [math.sqrt(0.9), across, 0], other(-0.4), [math.sqrt(0.9), -across, 0]])
    own = method("matchdg", width=3, domains=2, temperature=0.5, contrastive=0.1)
    first, second = (pass_of(features, 2, [1, 0, 1, 0], step) for step in (9, 49))
    assert (penalty(own, first).item(), own.reduce(first).item()) == near((0.330678, 0))
    assert penalty(own, second).item() == near(0.1 * 50 / 101 * 0.2) and own.reduce(second) == features.mean()


def test_matchdg_matches_the_nearest_of_a_class_and_skips_a_domain_without_it():
    pixels = tensor_domain(0)[0]
    labels = [torch.tensor(own) for own in ([0, 0, 0, 1], [0, 0])]
    pool = Pool([ssel.Domain.from_tensors(pixels[: len(own)], own) for own in labels])
    features = torch.tensor([[1.0, 0], [0, 1], [0.8, 0.6], [0, 1], [0, 1], [1, 0]])
    table = matchdg.match(pool, features, np.random.default_rng(0))
    assert table.tolist() == [[0, 5], [1, 4], [2, 5], [3, -1]]


def test_fishr():
    def step(number):
        batch = batch_of(features := tensor([[1], [3], [1], [3]]), [0, 1, 0, 0], 2, number)
        return Pass(
            batch, Encoded(None, features), Prediction(torch.zeros(4, 2).double(), None), None, {}, {}, CPU
        )

    own = method("fishr", width=1, classes=2, domains=2, weight=1)
    assert [penalty(own, step(number)).item() for number in (29, 30)] == near([0, 0.078125])
    with torch.no_grad():
        own.after_step(step(30), None)
    assert penalty(own, step(31)).item() == near(1.95**2 * 0.078125)
    heavy = method("fishr", width=1, classes=2, domains=2)
    heavy.load_state_dict(own.state_dict())
    assert [each.scale(step(31).batch).item() for each in (own, heavy)] == near([1, 1 / 78.125])
