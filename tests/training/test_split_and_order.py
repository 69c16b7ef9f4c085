from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssel
from ssel.sampling import Sampler
from ssel.splitting import split


def domain(keys, labels):
    return ssel.Domain(None, np.arange(len(keys)), np.array(labels), np.array(keys, np.uint64))


def test_a_fifth_of_every_class_validates():
    training, validation = split({"a": domain(range(82), [0] * 50 + [1] * 30 + [2] * 2)}, seed=0)
    assert np.bincount(validation["a"].labels, minlength=3).tolist() == [10, 6, 0]
    assert np.bincount(training["a"].labels).tolist() == [40, 24, 2]


def test_the_split_follows_the_seed_and_the_content_but_not_the_listing():
    listed = domain(range(60), np.arange(60) % 3)
    shuffled = listed.take(np.random.default_rng(0).permutation(60))
    first, again, other = (
        split({"a": d}, seed)[0]["a"].keys for d, seed in [(listed, 1), (shuffled, 1), (listed, 2)]
    )
    assert first.tolist() == again.tolist() != other.tolist()


@given(
    st.lists(st.lists(st.integers(0, 25), min_size=1, max_size=30), min_size=1, max_size=4), st.integers(0, 9)
)
def test_copies_never_straddle_and_no_image_is_lost(key_lists, seed):
    sources = {str(number): domain(keys, [key % 3 for key in keys]) for number, keys in enumerate(key_lists)}
    training, validation = split(sources | {"large": domain(range(100, 120), [0] * 20)}, seed)
    trained, validated = (
        {key for part in side.values() for key in part.keys} for side in (training, validation)
    )
    assert not trained & validated
    for name, source in sources.items():
        assert 0 < len(training[name]) == len(source) - len(validation.get(name, ()))


def test_nothing_to_validate_on_is_an_error():
    with pytest.raises(ssel.InputError, match="No image is left for validation"):
        split({"a": domain([1, 2], [0, 1])}, 0)


@given(st.integers(1, 20), st.integers(1, 12), st.integers(0, 9))
def test_each_pass_shows_every_image_once(size, batch_size, seed):
    sampler = Sampler([size], batch_size, 8, seed)
    passes = np.concatenate([sampler.draw(step)[1][0] for step in range(size)]).reshape(batch_size, size)
    assert (np.sort(passes) == np.arange(size)).all()
    assert (
        Sampler([size], batch_size, 8, seed).draw(size - 1)[1].tolist() == sampler.draw(size - 1)[1].tolist()
    )


def test_many_sources_take_turns():
    drawn = [Sampler([5] * 6, 2, 3, 0).draw(step)[0].tolist() for step in range(20)]
    assert all(len(set(domains)) == 3 for domains in drawn)
    assert set(np.ravel(drawn)) == set(range(6))


def grouped(keys, labels, groups):
    return replace(domain(keys, labels), groups=np.array(groups, np.uint64) + 1000)


@given(
    st.lists(st.tuples(*[st.integers(0, top) for top in (1, 40, 12)]), min_size=1, max_size=60),
    st.integers(0, 9),
)
def test_groups_and_copies_never_straddle_and_every_class_is_trained_on(images, seed):
    sources = {"large": grouped(range(100, 120), [0] * 20, range(100, 120))}
    for name in {name for name, _, _ in images}:
        keys, groups = np.array([image[1:] for image in images if image[0] == name]).T
        sources[str(name)] = grouped(keys, keys % 3, groups)
    training, validation = split(sources, seed)
    for tie in ("keys", "groups"):
        trained, validated = (
            {v for own in side.values() for v in getattr(own, tie)} for side in (training, validation)
        )
        assert not trained & validated
    assert all(set(training[name].labels) == set(source.labels) for name, source in sources.items())


@pytest.mark.parametrize("seed", range(3))
def test_about_a_fifth_of_every_class_validates_with_unequal_groups(seed):
    rng = np.random.default_rng(seed)
    patients = np.arange(60).repeat(rng.integers(1, 30, 60))
    labels = (rng.random(len(patients)) < np.where(patients % 4, 0.05, 0.9)).astype(int)
    validation = split({"a": grouped(range(len(labels)), labels, patients)}, seed)[1]["a"]
    assert np.bincount(validation.labels) == pytest.approx(np.bincount(labels) / 5, abs=15)  # half a group


def test_two_patients_are_enough():
    training, validation = split({"a": grouped(range(10), [0, 1] * 5, [0] * 6 + [1] * 4)}, 0)
    assert (len(training["a"]), len(validation["a"])) == (6, 4)


def test_a_given_split_is_kept_but_for_copies_of_training_images():
    given_split = replace(domain([1, 2, 3, 4, 1], [0] * 5), is_validation=np.arange(5) >= 2)
    training, validation = split({"a": given_split, "b": domain(range(10, 20), [0] * 10)}, 0)
    assert (training["a"].keys.tolist(), validation["a"].keys.tolist(), len(validation["b"])) == (
        [1, 1, 2],
        [3, 4],
        2,
    )


def test_balanced_sampling_draws_classes_equally_and_still_reaches_every_image():
    labels = np.array([0] * 50 + [2] * 8 + [5] * 1)
    sampler = Sampler([59], 6, 8, 0, [labels])
    drawn = np.stack([sampler.draw(step)[1][0] for step in range(300)])
    assert (np.sort(labels[drawn]) == [0, 0, 2, 2, 5, 5]).all() and len(np.unique(drawn)) == 59
    assert Sampler([59], 6, 8, 0, [labels]).draw(123)[1][0].tolist() == drawn[123].tolist()


@pytest.mark.parametrize(("images", "fixed", "steps"), [(60, None, 50), (6000, None, 125), (60, 3, 3)])
def test_a_small_dataset_gets_the_least_steps_unless_they_are_fixed(images, fixed, steps):
    config = ssel.TrainConfig(batch_size=16, min_epoch_steps=50, steps_per_epoch=fixed)
    assert config.epoch_steps(images, sources=3) == steps
