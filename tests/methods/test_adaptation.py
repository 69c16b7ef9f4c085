from dataclasses import replace

import pytest
import torch

import ssel
from ssel.critic import Critic
from ssel.encoders import Encoded
from ssel.methods import fuzzy_wmmd
from ssel.registry import METHODS
from ssel.testing import check_method
from tests.methods.parts import batch_of, method, model_of, near, pass_of, tensor
from tests.samples import CPU, same_weights, tensor_domain, tensor_sources, tiny_recipe

ALIGNED = {name: {"target": True} for name in ("dann", "coral", "mmd")}


def test_fuzzy_c_means():
    memberships, centres = fuzzy_wmmd.fuzzy_c_means(
        tensor([[0], [1], [4]]), tensor([[0.5], [3]]), 2, rounds=1
    )
    assert memberships[:, 0].exp().tolist() == near([0.972973, 0.941176, 0.075472])
    assert centres.flatten().tolist() == near([0.494290, 3.984513])


def test_the_more_confident_half_of_each_cluster_is_kept():
    labels, certainty = torch.tensor([0, 0, 1, 1, 1]), torch.tensor([0.1, 0.2, 0.9, 0.7, 0.8])
    assert fuzzy_wmmd.most_confident(labels, certainty, 0.5).tolist() == [-1, 0, 1, -1, 1]


@pytest.mark.parametrize(("weights", "expected"), [([1, 1, 1, 1], 0.122711), ([2 / 3, 2 / 3, 2 / 3, 2], 0)])
def test_class_weights_take_a_shift_of_the_classes_out_of_the_mmd(weights, expected):
    points = tensor([0, 0, 0, 2, 0, 2])
    assert fuzzy_wmmd.kernel_gap((-((points - points[:, None]) ** 2)).exp(), tensor(weights)).item() == near(
        expected
    )


def test_the_critic_learns_to_score_the_source_higher():
    torch.manual_seed(0)
    critic, source, target = Critic(2), torch.randn(32, 2) + 2, torch.randn(32, 2)
    for _ in range(40):
        critic.learn(source, target)
    assert (critic(source).mean() - critic(target).mean()).item() == pytest.approx(8**0.5, rel=0.35)


@pytest.mark.parametrize(("step", "critic_is_on"), [(51, True), (52, False)])
def test_each_stage_adds_its_term(step, critic_is_on):
    own, source, target = method("fuzzy_wmmd"), torch.randn(4, 2).double(), torch.randn(4, 2).double()
    network = model_of(own).network
    own.pseudo_labels.copy_(torch.tensor([2, -1, -1, 0]))
    p = pass_of(source, labels=[0, 1, 2, 0], step=step)
    batch = p.batch._replace(unlabelled=batch_of(target)._replace(ids=torch.arange(4)))
    terms = own.penalty(replace(p, batch=batch, unlabelled=Encoded(None, target)), network)
    expected = {
        "critic_gap": 0.1 * critic_is_on * (own.critic(source) - own.critic(target)).mean(),
        "pseudo_loss": 0.3 * torch.nn.functional.cross_entropy(network(target)[::3], torch.tensor([2, 0])),
        "mmd": 0.5 * (not critic_is_on) * fuzzy_wmmd.weighted_mmd(source, target, torch.ones(4)),
    }
    torch.testing.assert_close(terms, expected, check_dtype=False)


@pytest.mark.parametrize("name", ["fuzzy_wmmd", *ALIGNED])
def test_the_targets_images_change_the_weights_and_its_labels_do_not(name):
    def weights(images, labels):
        recipe = tiny_recipe(name, options=ALIGNED, epochs=2)
        return ssel.fit(
            tensor_sources(1), recipe, hardware=CPU, unlabelled=(images, labels)
        ).network.state_dict()

    images, labels = tensor_domain(1)
    assert same_weights(usual := weights(images, labels), weights(images, labels.roll(1) // 2))
    assert not same_weights(usual, weights(255 - images, labels))


@pytest.mark.long
def test_alignment_with_the_target_resumes_and_works_across_workers():
    check_method(*map(METHODS.get, ALIGNED), options=ALIGNED)


@pytest.mark.parametrize("sources", [1, 3])
@pytest.mark.parametrize("name", ["coral", "mmd"])
def test_the_target_is_aligned_with_the_pooled_sources_of_dfas(name, sources):
    recipe = tiny_recipe(f"dfas+{name}", options=ALIGNED, epochs=1, steps_per_epoch=1)
    (row,) = ssel.fit(tensor_sources(sources), recipe, hardware=CPU, unlabelled=tensor_domain(4)).history
    assert row[f"{name}_penalty"] > 0


def test_only_an_adaptation_takes_the_target():
    with pytest.raises(ssel.InputError, match="needs the target's images"):
        ssel.fit(tensor_sources(), tiny_recipe("fuzzy_wmmd"))
    with pytest.raises(ssel.InputError, match="does not adapt"):
        ssel.fit(tensor_sources(), tiny_recipe("coral"), unlabelled=tensor_domain(2))
