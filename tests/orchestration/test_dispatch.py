import pytest

from orchestrator.dispatch import RESTARTS, Dispatcher
from tests.orchestration.records import grid_of, made_up_run, record


def dispatcher_of(folder):
    return Dispatcher(grid_of(folder), keep_all_models=False)


def test_a_trial_whose_process_keeps_dying_fails_and_the_next_command_tries_again(tmp_path):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    dispatcher = dispatcher_of(folder)
    for _ in range(RESTARTS + 1):
        assert dispatcher.next_leg() == ("0-0-0", 4) and dispatcher.next_leg() is None
        dispatcher.leg_died("0-0-0", "killed")
    assert not dispatcher.open and grid_of(folder).counts() == "1 failed"
    assert dispatcher_of(folder).next_leg() == ("0-0-0", 4)


def test_a_model_that_was_ever_selected_stays_and_the_others_go(tmp_path):
    for candidates, finished in [(1, {0: 0.5}), (3, {1: 0.9, 2: 0.7})]:
        folder = made_up_run(tmp_path, targets=["a"], seeds=[0], candidates=candidates)
        for number, accuracy in finished.items():
            record(folder, f"0-0-{number}", [accuracy] * 4, a=0.1)
            folder.trial(f"0-0-{number}").model.touch()
        dispatcher_of(folder)
    assert [folder.trial(f"0-0-{number}").model.exists() for number in range(3)] == [True, True, False]


def test_pruned_checkpoints_wait_for_the_survivor(tmp_path):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0], candidates=2)
    record(folder, "0-0-0", [0.2])
    record(folder, "0-0-1", [0.8])
    (pruned := folder.trial("0-0-0").checkpoint).touch()
    dispatcher = dispatcher_of(folder)
    assert dispatcher.next_leg() == ("0-0-1", 4) and pruned.exists()
    record(folder, "0-0-1", [0.8] * 4, a=0.5)
    folder.trial("0-0-1").model.touch()
    dispatcher.leg_ended("0-0-1")
    assert not pruned.exists()


@pytest.mark.parametrize("kept_all", [False, True])
def test_a_loser_that_a_narrower_search_selects_has_a_model_or_trains_again(tmp_path, kept_all):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0], candidates=2)
    for number, accuracy in enumerate([0.5, 0.9]):
        record(folder, f"0-0-{number}", [accuracy] * 4, a=0.1)
        folder.trial(f"0-0-{number}").model.touch()
    Dispatcher(grid_of(folder), keep_all_models=kept_all)
    dispatcher_of(folder)
    narrower = dispatcher_of(made_up_run(tmp_path, targets=["a"], seeds=[0]))
    assert narrower.next_leg() == (None if kept_all else ("0-0-0", 4))


def test_a_waves_short_legs_go_before_its_long_ones_and_the_next_wave_waits(tmp_path):
    folder = made_up_run(tmp_path, targets=["a", "b", "c"], seeds=[0], candidates=2)
    record(folder, "0-0-0", [0.2])
    record(folder, "0-0-1", [0.8])
    dispatcher = dispatcher_of(folder)
    dispatcher.plan_waves(slots=2)
    assert [dispatcher.next_leg() for _ in range(4)] == [
        ("1-0-0", 1),
        ("1-0-1", 1),
        ("0-0-1", 4),
        ("2-0-0", 1),
    ]
