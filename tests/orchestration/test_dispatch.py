import time

import pytest

from orchestrator.state.records import TrialRecord
from orchestrator.training.dispatch import RESTARTS, Dispatcher
from tests.orchestration.records import grid_of, made_up_run, record


def dispatcher_of(folder):
    return Dispatcher(grid_of(folder), keep_all_models=False)


def test_a_trial_whose_process_keeps_dying_fails_and_the_next_command_tries_again(tmp_path):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    dispatcher = dispatcher_of(folder)
    for _ in range(RESTARTS + 1):
        assert dispatcher.next_leg(1) == ("0-0-0", 4) and dispatcher.next_leg(1) is None
        dispatcher.leg_died("0-0-0", "Killed.", "")
    assert not dispatcher.open and grid_of(folder).counts() == "1 failed"
    assert dispatcher_of(folder).next_leg(1) == ("0-0-0", 4)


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
    assert dispatcher.next_leg(1) == ("0-0-1", 4) and pruned.exists()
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
    assert narrower.next_leg(1) == (None if kept_all else ("0-0-0", 4))


def test_a_waves_short_legs_go_before_its_long_ones_and_the_next_wave_waits(tmp_path):
    folder = made_up_run(tmp_path, targets=["a", "b", "c"], seeds=[0], candidates=2)
    record(folder, "0-0-0", [0.2])
    record(folder, "0-0-1", [0.8])
    dispatcher = dispatcher_of(folder)
    assert [dispatcher.next_leg(2) for _ in range(4)] == [
        ("1-0-0", 1),
        ("1-0-1", 1),
        ("0-0-1", 4),
        ("2-0-0", 1),
    ]


def test_lost_nodes_and_deaths_between_epochs_use_up_no_restart(tmp_path):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0], epochs=50)
    dispatcher = dispatcher_of(folder)
    for deaths in range(1, 41):
        assert dispatcher.next_leg(1) == ("0-0-0", 50)
        record(folder, "0-0-0", [0.5] * max(deaths - 20, 0))
        dispatcher.leg_died("0-0-0", "Killed.", "", lost_nodes=min(deaths, 20))
    assert grid_of(folder).counts() == "1 pending"


def test_a_full_disk_stops_the_run_and_fails_no_trial(tmp_path):
    dispatcher = dispatcher_of(folder := made_up_run(tmp_path, targets=["a"], seeds=[0]))
    with pytest.raises(OSError, match="No space"):
        while leg := dispatcher.next_leg(1):
            dispatcher.surroundings_failed(leg[0], "No space left on device")
    assert grid_of(folder).counts() == "1 pending"


def run_failing(folder, fails):
    dispatcher = dispatcher_of(folder)
    while not dispatcher.stopped_because and (leg := dispatcher.next_leg(1)):
        trial, until_epoch = leg
        if not fails(*map(int, trial.split("-"))):
            record(
                folder, trial, [0.5] * until_epoch, **dict.fromkeys("abcd", 0.5) if until_epoch == 4 else {}
            )
            folder.trial(trial).model.touch()
        dispatcher.leg_ended(trial, f"Bad at {trial}" if fails(*map(int, trial.split("-"))) else None)
    return dispatcher


def test_a_fault_common_to_all_trials_stops_the_grid_early(tmp_path):
    dispatcher = run_failing(made_up_run(tmp_path, "abcd", range(10), candidates=4), lambda *trial: True)
    assert dispatcher.stopped_because.startswith("Every trial fails the same way: Bad at")
    assert dispatcher.grid.counts() == "6 failed, 154 pending"


@pytest.mark.parametrize(
    "fails", [lambda target, seed, heads: target < 3, lambda target, seed, heads: heads < 3]
)
def test_a_fault_that_spares_one_domain_or_candidate_does_not(tmp_path, fails):
    dispatcher = run_failing(made_up_run(tmp_path, "abcd", range(2), candidates=4), fails)
    assert not dispatcher.stopped_because and dispatcher.grid.is_closed


@pytest.mark.parametrize("commands", [1, 2])
def test_candidates_that_fail_last_or_again_on_resuming_cost_no_bracket_its_result(tmp_path, commands):
    folder = made_up_run(tmp_path, "ab", range(3), candidates=2)
    for bracket in folder.read().brackets:
        record(folder, good := bracket.trials[0].id, [0.5] * 4, **{bracket.target: 0.5})
        folder.trial(good).model.touch()
    for _ in range(commands):
        dispatcher = run_failing(folder, lambda target, seed, heads: heads == 1)
    assert not dispatcher.stopped_because
    assert sum(trial.verdict.selected for trial in grid_of(folder).trials()) == 6


def test_part_of_an_epoch_counts_as_progress_until_the_next_command_starts_it_again(tmp_path):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    folder.trial("0-0-0").write(TrialRecord(val_curve=[0.5], epoch_share=0.5))
    grid = grid_of(folder)
    assert (grid.share_done, grid.live_share_done) == (1 / 4, 1.5 / 4)
    assert (grid.counts(), grid.counts({"0-0-0"})) == ("1 pending", "1 running")
    grid.run.started = time.time() - 900
    assert grid.time_left() == "0:25:00 left"
    assert dispatcher_of(folder).grid.live_share_done == 1 / 4


def test_the_workers_start_up_is_not_part_of_the_pace(tmp_path, monkeypatch):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    grid = grid_of(folder)

    def time_left(now, epochs):
        monkeypatch.setattr(time, "time", lambda: now)
        folder.trial("0-0-0").write(TrialRecord(val_curve=[0.5] * epochs))
        grid.brackets[0].refresh()
        grid.start_pace()
        return grid.time_left()

    assert {time_left(100, 0), time_left(1000, 1), time_left(1001, 2)} == {"time left not known yet"}
    assert time_left(1060, 3) == "0:00:30 left"
