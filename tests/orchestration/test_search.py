import math
from statistics import fmean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.planning.candidates import rows_of
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.distributions import parse_distribution
from orchestrator.settings.expressions import Expression
from orchestrator.settings.reading import read_settings
from ssel.errors import InputError
from ssel.registry import METHODS
from tests.orchestration.test_experiment import plan_of
from tests.samples import write_dataset

RATE = {"train.lr": {"loguniform": [1e-4, 1e-1]}}
SEEDS = st.integers(0, 2**31)
QUANTILES = st.floats(0, 1, exclude_min=True, exclude_max=True)


def drawn(search, methods=("erm",), **sampling):
    """Each row's candidates."""
    settings = {"datasets": ["digits"], "methods": [*methods], "search": search, "sampling": sampling}
    return [[own.params for own in row] for _, row in rows_of(parse_experiment(read_settings(settings)))]


def values(candidates, key):
    return sorted(own[key] for own in candidates)


@given(
    st.sampled_from(["uniform", "loguniform"]),
    st.floats(1e-6, 1e3),
    st.floats(1, 1e3),
    st.none() | st.floats(0.01, 10),
    st.booleans(),
    QUANTILES,
)
def test_a_draw_is_in_its_range_and_on_its_steps(kind, low, width, step, is_integer, quantile):
    value = parse_distribution("key", {kind: [low, low + width], "step": step}, is_integer=is_integer).at(
        quantile
    )
    assert low <= value <= low + width and (type(value) is int or not is_integer)
    if step and not is_integer:
        assert value == pytest.approx(low + step * round((value - low) / step), rel=1e-5)


def test_the_distributions_have_their_shapes():
    search = RATE | {
        "train.weight_decay": {"lognormal": [-4, 0.5]},
        "train.epochs": {"normal": [100, 10]},
        "train.optimizer": {"categorical": ["sgd", "adam"]},
    }
    (row,) = drawn(search, samples=400)
    rates, decays = ([*map(math.log10, values(row, f"train.{key}"))] for key in ("lr", "weight_decay"))
    assert [fmean(rates), stdev(rates)] == pytest.approx([-2.5, 3 / 12**0.5], abs=0.12)
    assert [fmean(decays), stdev(decays)] == pytest.approx([-4, 0.5], abs=0.08)
    assert [fmean(epochs := values(row, "train.epochs")), stdev(epochs)] == pytest.approx([100, 10], abs=1.5)
    assert values(row, "train.optimizer").count("sgd") == pytest.approx(200, abs=30)


def test_a_grid_takes_the_middles_of_its_cells_and_drops_what_breaks_a_constraint():
    search = {
        "train.dropout": {"uniform": [0, 1], "num": 2},
        "diva.gamma_y": {"loguniform": [1e4, 1e6], "num": 2},
    }
    (row,) = drawn(search, ["diva"], constraints=["train.dropout < 0.5 or diva.gamma_y > 1e5"])
    assert sorted((own["train.dropout"], own["diva.gamma_y"]) for own in row) == [
        (0.25, 31622.8),
        (0.25, 316228),
        (0.75, 316228),
    ]


@given(SEEDS)
def test_derived_values_and_constraints_hold_and_methods_meet_the_same_shared_values(seed):
    search = RATE | {
        "diva.zx_dim": {"uniform": [1, 64]},
        "diva.zd_dim": {"derived": "2 * diva.zx_dim"},
        "diva.zy_dim": [32, 64],
        "train.encoder_lr": {"derived": "train.lr / 10"},
    }
    constraints = ["diva.zd_dim <= diva.zy_dim", "train.lr > 1e-3"]
    erm, diva = drawn(search, ["erm", "diva"], samples=4, seed=seed, constraints=constraints)
    assert all(own["diva.zd_dim"] == 2 * own["diva.zx_dim"] <= own["diva.zy_dim"] for own in diva)
    assert all(own["train.encoder_lr"] == pytest.approx(own["train.lr"] / 10, rel=1e-5) for own in erm)
    assert values(erm, "train.lr") == values(diva, "train.lr") and min(values(erm, "train.lr")) > 1e-3


@given(SEEDS)
def test_another_key_or_more_samples_keep_the_old_draws(seed):
    (few,) = drawn(RATE, samples=3, seed=seed)
    (more,) = drawn(RATE | {"train.dropout": {"uniform": [0, 0.5]}}, samples=5, seed=seed)
    assert {*values(few, "train.lr")} < {*values(more, "train.lr")}
    assert few != drawn(RATE, samples=3, seed=seed + 1)[0]


def test_a_shared_draw_that_no_value_of_a_method_suits_is_drawn_again():
    search = RATE | {"mldg.inner_lr": {"loguniform": [1e-2, 1e-1]}}
    erm, mldg = drawn(search, ["erm", "mldg"], samples=6, constraints=["mldg.inner_lr < train.lr"])
    assert all(own["mldg.inner_lr"] < own["train.lr"] for own in mldg)
    assert min(values(erm, "train.lr")) < 1e-2 and max(values(erm, "train.lr")) in values(mldg, "train.lr")


def test_the_encoder_can_be_drawn_and_a_derived_value_rounded():
    search = {"encoder": {"categorical": ["a", "b"]}, "train.lr": {"derived": "round(1 / 3, 2)"}}
    assert drawn(search) == [[{"encoder": name, "train.lr": 0.33} for name in "ab"]]


def test_a_pool_limits_the_shared_draws_and_not_a_methods_own():
    (row,) = drawn(RATE, ["coral"], samples=8, pool=2, method_ranges=True)
    assert [len({*values(row, key)}) for key in ("train.lr", "coral.weight")] == [2, 8]


def test_every_methods_own_ranges_give_valid_recipes():
    for (name, cls), row in zip(METHODS.items(), drawn({}, METHODS, method_ranges=True), strict=True):
        assert {*row[0]} == {f"{name}.{option}" for option in cls.ranges}


@pytest.mark.parametrize(
    ("search", "sampling", "cause"),
    [
        ({"train.lr": {"loguniform": [0, 1]}}, {}, "both above 0"),
        ({"train.lr": {"logunifrom": [0.1, 1]}}, {}, "Did you mean 'loguniform'"),
        ({"train.epochs": {"uniform": [1.2, 1.8]}}, {}, "takes whole numbers"),
        ({"train.lr": {"derived": "train.rl * 2"}}, {}, "Did you mean 'train.lr'"),
        ({"train.lr": {"derived": "train.dropout"}, "train.dropout": {"derived": "train.lr"}}, {}, "circle"),
        ({"train.lr": {"derived": "1 / train.dropout"}}, {}, "with train.dropout = 0"),
        (RATE, {"constraints": ["train.lr > 1"]}, "No draw of the search meets train.lr > 1"),
        ({"train.lr": {"uniform": [0.1, 1], "step": 1e-320}}, {}, "too small"),
        ({"train.lr.uniform": [0.1, 1]}, {}, "Write a distribution whole"),
        ({"train.select_by": ["accuracy", "f1"]}, {}, "ranked by one metric"),
        ({"train.lr": [0.1]}, {"constraints": ["train.lr > 1"]}, "No point"),
    ],
)
def test_a_bad_search_names_its_cause(search, sampling, cause):
    with pytest.raises(InputError, match=cause):
        drawn(search, **sampling)


@pytest.mark.parametrize("text", ["open('x')", "[1][0]", "(lambda: 1)()", "9 ** 9 ** 9", "'a' * 9", "1 +"])
def test_an_expression_is_arithmetic_only(text):
    with pytest.raises(InputError):
        Expression(text)({})


@pytest.mark.parametrize(
    ("preset", "folds", "columns"),
    [("multi_source", 4, 4), ("single_source", 4, 12), ("small_data", 1, 1), ("adaptation", 4, 12)],
)
def test_the_settings_presets(preset, folds, columns, tmp_path):
    part = plan_of(preset, f"data_root={tmp_path}").datasets[0]
    assert (len(part.folds), sum(len(fold.targets) for fold in part.folds)) == (folds, columns)


def test_the_domainbed_preset_is_its_sweep_and_starts_with_its_defaults(tmp_path):
    plan = plan_of("domainbed", f"data_root={tmp_path}", "datasets=pacs", "methods=coral")
    (row,) = plan.datasets[0].rows
    assert plan.trials == plan.long_trials == 4 * 20 * 3
    (default,) = [own.recipe.train for own in row.candidates if not own.params]
    assert (default.optimizer, default.lr, default.batch_size) == ("adam", 5e-5, 32)


def test_a_subset_that_would_lack_a_class_is_refused_before_training(tmp_path):
    settings = {"datasets": [str(write_dataset(tmp_path, per_class=2))], "encoder": "small_cnn"}
    assert plan_of(settings, "train.subset=6").trials
    with pytest.raises(InputError, match=r"train\.subset must be at least 6"):
        plan_of(settings, "compare.train.subset=[5,6]")


def test_a_second_order_row_is_sized_apart():
    plan = plan_of({"datasets": ["pacs"], "methods": ["mldg"]}, "compare.mldg.second_order=[true,false]")
    assert sorted(own.passes for own in plan.workloads()) == [1, 3]
