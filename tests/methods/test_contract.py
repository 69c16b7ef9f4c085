from dataclasses import replace
from itertools import combinations

import pytest
import timm
import torch

import ssel
from ssel.batch import TrainingBatches
from ssel.domain import as_domain
from ssel.objective import objective
from ssel.optimizer import schedule
from ssel.registry import METHODS
from ssel.testing import check_method
from tests.samples import CPU, same_weights, target_of, tensor_sources, tiny_recipe

RIVALS = [
    {"groupdro", "andmask", "matchdg"},
    {"swad", "ema"},
    {"ssel", "dfas", "diva", "hduva"},
    {"masf", "dfas", "mldg"},
    {"masf", "dfas", "matchdg"},
]
ACROSS_DOMAINS = {"irm", "coral", "mmd", "vrex", "groupdro", "andmask", "fishr"}
ONE_OF_EACH_KIND = {"ssel", "mixstyle", "coral", "dann", "groupdro", "mldg", "swad", "lpft", "fuzzy_wmmd"}


def refusal(pair):
    if any(pair <= rivals for rivals in RIVALS):
        return r"both .*; drop one"
    if "fishr" in pair and pair & {"ssel", "dfas", "diva", "hduva"}:
        return "fishr needs a linear classifier"
    return "dfas passes on 1 at a time" if "dfas" in pair and pair & ACROSS_DOMAINS else None


@pytest.mark.parametrize(
    "names", [ONE_OF_EACH_KIND, pytest.param(METHODS.keys() - ONE_OF_EACH_KIND, marks=pytest.mark.long)]
)
def test_every_method_resumes_exactly_works_across_workers_and_never_stalls_a_gpu(names):
    check_method(*(METHODS[name] for name in sorted(names)))


class Stalls(ssel.Method):
    name = "stalls"

    def penalty(self, p, network):
        return {"term": p.loss.mean() * p.loss.max().item()}


class Forgets(ssel.Method):
    name, steps = "forgets", 0

    def penalty(self, p, network):
        self.steps += 1
        return {"term": p.loss.mean() / self.steps}


class Idles(ssel.Method):
    name = "idles"


class Local(ssel.Method):
    name = "local"

    def penalty(self, p, network):
        return {"term": p.loss.view(p.batch.domain_count, -1).mean(dim=1).var()}


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (Stalls, "stalls a GPU"),
        (Forgets, "resumes differently"),
        (Idles, "exactly as ERM"),
        pytest.param(Local, "another gradient", marks=pytest.mark.long),
    ],
)
def test_the_checks_find_faults(cls, cause):
    with pytest.raises(AssertionError, match=cause):
        check_method(cls)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """Changes a recipe to a tiny timm encoder with weights."""
    folder = tmp_path_factory.mktemp("weights")
    for name in ("test_resnet", "test_vit"):
        torch.manual_seed(0)
        torch.save(timm.create_model(name).state_dict(), folder / name)
    return lambda recipe, name: replace(recipe, encoder=name, encoder_weights=folder / name)


def train_briefly(recipe, **options):
    train = replace(recipe.train, epochs=1, steps_per_epoch=3, image_size=32, lr=0.01)
    sources, unlabelled = tensor_sources(3, per_class=4), target_of(recipe, per_class=4)
    return ssel.fit(sources, replace(recipe, train=train), unlabelled=unlabelled, **options)


@pytest.mark.long
@pytest.mark.parametrize("encoder", ["test_resnet", "test_vit"])
def test_every_pair_trains_or_is_refused_with_a_reason(pretrained, encoder):
    def loss(*names):
        return train_briefly(pretrained(tiny_recipe("+".join(names)), encoder), hardware=CPU).history[0][
            "val_loss"
        ]

    alone = {name: loss(name) for name in METHODS.keys() - {"erm"}}
    for pair in combinations(alone, 2):
        if cause := refusal({*pair}):
            with pytest.raises(ssel.InputError, match=cause):
                loss(*pair)
        else:
            # Three steps may have no valley, and then SWAD rightly tests the last weights.
            others = [alone[name] for name in pair if "swad" not in {*pair} - {name}]
            assert loss(*pair) not in others, f"one of {pair} does nothing"


@pytest.mark.parametrize("encoder", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_all_that_can_be_combined_train_together(pretrained, encoder, precision):
    rivals = ("groupdro", "matchdg", "ema", "dfas", "diva", "hduva", "mldg", "fishr")
    recipe = pretrained(tiny_recipe("+".join(name for name in METHODS if name not in rivals)), encoder)
    (row,) = train_briefly(recipe, hardware=ssel.Hardware.detect("cpu", precision)).history
    assert all(row[f"{name}_penalty"] for name in ("vrex", "coral", "mmd", "irm", "miro"))


@pytest.mark.parametrize(
    ("method", "encoder", "columns"),
    [
        ("diva+dann+mldg+dial", "test_resnet", ["diva_kl", "mldg_held_out_loss", "dial_adversarial_loss"]),
        ("jigen+dann", "test_vit", ["jigen_puzzle_loss"]),
    ],
)
def test_domainlabs_showcase_stacks(pretrained, method, encoder, columns):
    (row,) = train_briefly(pretrained(tiny_recipe(method), encoder), hardware=CPU).history
    assert all(row[name] > 0 for name in [*columns, "dann_domain_loss"])


@pytest.mark.parametrize(
    ("method", "sources", "train", "cause"),
    [
        ("dann+coral", 1, {}, "dann needs 2 source domains in a step, and has 1; coral needs 2"),
        ("irm", 3, {"batch_size": 1}, "irm needs a train.batch_size of at least 2"),
        ("miro", 3, {}, "miro needs pretrained weights"),
        ("swad+ema", 3, {}, "swad and ema both choose the weights"),
        ("mldg+coral", 2, {}, "coral compares 2 domains, but mldg passes on 1 at a time"),
        ("ssel+fishr", 3, {}, "fishr needs a linear classifier"),
        ("dfas", 1, {"batch_size": 2}, "dfas needs a train.batch_size of at least 4"),
    ],
)
def test_what_cannot_work_is_refused_with_every_reason(method, sources, train, cause):
    with pytest.raises(ssel.InputError, match=cause):
        tiny_recipe(method, **train).check(sources)


def test_a_frozen_encoder_takes_every_method_that_does_not_reach_into_it(pretrained):
    for name in ("mixstyle", "miro", "lpft"):
        with pytest.raises(ssel.InputError, match=f"{name} needs a trainable encoder"):
            tiny_recipe(name, "test_vit", freeze_encoder=True).check(3)
    recipe = pretrained(tiny_recipe("ssel+dann+coral+mixup+rsc+sagnet+swad"), "test_vit")
    assert train_briefly(replace(recipe, train=replace(recipe.train, freeze_encoder=True))).history[0][
        "coral_penalty"
    ]


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("resnet18", {0: 64, 1: 64, 2: 128, 3: 256, 4: 512}),
        ("vit_tiny_patch16_224", dict.fromkeys(range(5), 192)),
        ("efficientnet_b0", {0: 16, 1: 24, 2: 40, 3: 112, 4: 320}),
        ("convnext_atto", {1: 40, 2: 80, 3: 160, 4: 320}),
        ("swin_tiny_patch4_window7_224", {1: 96, 2: 192, 3: 384, 4: 768}),
    ],
)
def test_the_stages_of_each_kind_of_encoder(name, widths):
    recipe = replace(tiny_recipe("mixstyle", name, image_size=64), pretrained=False)
    assert recipe.build(3, 2, CPU).methods[0].shapes.stage_widths == widths


def one_pass(recipe):
    torch.manual_seed(0)
    model = recipe.build(3, 2, CPU).eval()
    domains = [as_domain(data) for data in tensor_sources().values()]
    (batch,) = TrainingBatches(domains, recipe.train, recipe.image_size, 0, CPU).over(range(1))
    return model, lambda: objective(model, batch, recipe.train, CPU), batch


def test_miro_holds_every_stage_to_the_pretrained_encoder(pretrained):
    model, run, _ = one_pass(pretrained(tiny_recipe("miro", image_size=32), "test_resnet"))
    assert run().penalties["miro_penalty"].item() == pytest.approx(0.1 * 5 * -1.151293, abs=1e-5)
    model.network.encoder.backbone.bn1.bias.data += 1
    assert (found := run()).penalties["miro_penalty"] > 0
    assert found.total() == found.task_loss + found.penalties["miro_penalty"]


def test_lpft_leaves_the_encoder_alone_while_it_probes():
    recipe = tiny_recipe("lpft", options={"lpft": {"probing": 0.5}}, epochs=2)
    start, probed = (ssel.fit(tensor_sources(), recipe, hardware=CPU, until_epoch=n).network for n in (0, 1))
    assert same_weights(start.encoder.state_dict(), probed.encoder.state_dict())
    assert not same_weights(start.predictor.state_dict(), probed.predictor.state_dict())
    tuned = ssel.fit(tensor_sources(), replace(recipe, method="lpft+swad"), hardware=CPU).network
    assert not torch.allclose(next(start.encoder.parameters()), next(tuned.encoder.parameters()))


@pytest.mark.parametrize("method", ["ema", "swad"])
def test_an_average_is_what_is_validated_and_never_feeds_back(method):
    sources = tensor_sources(noise=200)
    plain, averaged = (
        ssel.fit(sources, tiny_recipe(name, epochs=6), hardware=CPU) for name in ("erm", method)
    )
    assert [row["train_loss"] for row in averaged.history] == [row["train_loss"] for row in plain.history]
    tested = averaged.history[averaged.progress.best_epoch - 1]
    assert averaged.evaluate(averaged.validation["d0"]).accuracy == tested["val_acc_d0"]
    assert method == "ema" or tested is averaged.history[-1]


def test_a_fixed_vote_read_out_equals_a_training_with_that_vote():
    sources, held_out = tensor_sources(noise=300, per_class=20), tensor_sources(3, noise=300)["d2"]

    def train(**options):
        return ssel.fit(sources, tiny_recipe(options={"ssel": options}, epochs=6), hardware=CPU)

    both = train(readouts=((1, 9), (9, 1)))
    for name, evaluation in both.evaluate_readouts(held_out).items():
        torch.testing.assert_close(
            evaluation.logits, train(vote=tuple(map(int, name.split(":")))).evaluate(held_out).logits
        )
    assert same_weights(both.network.state_dict(), train().network.state_dict())


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"schedule": "cosine"}, [1, 0.5, 0.024472]),
        ({"schedule": "constant", "warmup": 0.3}, [0.25, 1, 1]),
        ({"schedule": "cosine", "warmup": 0.5}, [1 / 6, 1, 0.095492]),
    ],
)
def test_schedules(options, factors):
    assert [schedule(ssel.TrainConfig(**options), step, 10) for step in (0, 5, 9)] == pytest.approx(
        factors, abs=1e-6
    )


def moved(method="erm", options=None, **train):
    """How far one plain step moves each weight and statistic."""
    recipe = tiny_recipe(
        method, options=options, **{"epochs": 1, "steps_per_epoch": 1, "weight_decay": 0} | train
    )
    before, after = (
        ssel.fit(tensor_sources(), recipe, hardware=CPU, until_epoch=n).network.state_dict() for n in (0, 1)
    )
    return {name: (after[name] - before[name]).float() for name in before}


def test_encoder_rate_clipping_and_frozen_batch_norm():
    plain, slower = moved(), moved(encoder_lr=0.005)
    first, head = "encoder.backbone.blocks.0.weight", "predictor.linear.weight"
    torch.testing.assert_close([slower[first], slower[head]], [plain[first] / 10, plain[head]])
    weights = torch.cat(
        [own.flatten() for name, own in moved(clip_norm=0.01).items() if name.endswith(("weight", "bias"))]
    )
    assert weights.norm().item() == pytest.approx(
        0.05 * 1.9 * 0.01, rel=0.01
    )  # Nesterov's first step is 1.9 g
    frozen = moved(freeze_batch_norm=True)
    assert (
        not frozen["encoder.backbone.blocks.1.running_mean"].any()
        and frozen["encoder.backbone.blocks.1.weight"].any()
    )


def test_label_smoothing_and_dropout():
    model, run, batch = one_pass(tiny_recipe("erm", label_smoothing=0.2, dropout=0.5, batch_size=24))
    found = run()
    expected = torch.nn.functional.cross_entropy(found.p.prediction.logits, batch.labels, label_smoothing=0.2)
    torch.testing.assert_close(found.task_loss, expected)
    model.network.training = True
    ratios = (run().p.encoded.features / found.p.encoded.features).nan_to_num(-1)
    assert set(ratios.unique().tolist()) <= {-1, 0, 2} and int((ratios == 0).sum()) == pytest.approx(
        int((ratios == 2).sum()), 0.2
    )


@pytest.mark.parametrize("name", ["rotate", "tone", "erase"])
def test_a_stronger_augmentation_changes_its_share_of_the_images(name):
    def images(**options):
        return one_pass(tiny_recipe(batch_size=100, augment=ssel.AugmentConfig(**options)))[2].inputs

    plain, changed = images(), images(**{name: True})
    share = (plain - changed).flatten(1).abs().amax(dim=1).gt(1e-3).float().mean().item()
    assert share == pytest.approx({"rotate": 1, "tone": 0.45, "erase": 0.25}[name], abs=0.1)
    assert changed.min() >= 0 and changed.max() <= 1 + 1e-6


def test_a_batch_that_lacks_a_class_in_a_domain_has_a_finite_loss():
    sources = tensor_sources()
    images, labels = sources["d0"]
    sources["d0"] = images[labels == 1], labels[labels == 1]
    recipe = tiny_recipe("ssel+dann+groupdro+sagnet+vrex+coral+mmd+irm+mixup+rsc", epochs=1, lr=0.01)
    assert all(map(torch.isfinite, torch.tensor([*ssel.fit(sources, recipe).history[0].values()])))


def test_no_epoch_of_a_warm_up_is_selected():
    recipe = tiny_recipe("irm", options={"irm": {"anneal": 0.8, "weight": 1e4}}, epochs=10)
    result = ssel.fit(tensor_sources(), recipe, hardware=CPU)
    assert max(row["val_acc"] for row in result.history[:8]) == 1 and result.progress.best_epoch > 8


def test_irms_division_of_the_loss_covers_weight_decay():
    def decay(*recipe):
        return (
            moved(*recipe, weight_decay=0.5)["predictor.linear.weight"]
            - moved(*recipe)["predictor.linear.weight"]
        )

    torch.testing.assert_close(100 * decay("irm", {"irm": {"anneal": 0}}), decay(), atol=1e-5, rtol=0.01)


def test_a_plugin_encoder_without_weights_cannot_be_frozen():
    with pytest.raises(ssel.InputError, match="needs pretrained weights"):
        tiny_recipe(encoder="ssel.encoders:SmallCNN", freeze_encoder=True).check(2)
