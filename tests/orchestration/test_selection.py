"""Each rule on made-up records."""

from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.state.records import Bracket, PlannedTrial, TrialRecord
from orchestrator.state.selection import select

EPOCHS = 3
SCORE = st.integers(0, 8).map(lambda eighths: eighths / 8)
CURVE = st.lists(SCORE, min_size=EPOCHS, max_size=EPOCHS)


def bracket_of(rule, count):
    trials = [PlannedTrial(id=f"t{number}", params={}, epochs=EPOCHS) for number in range(count)]
    return Bracket(
        dataset="set",
        sources=["a", "b"],
        target="c",
        method="erm",
        seed=0,
        rungs=[],
        trials=trials,
        epoch_images=1,
        selection=rule,
    )


def selected(decision):
    return [number for number, verdict in enumerate(decision.verdicts) if verdict.selected]


@given(
    st.lists(st.tuples(CURVE, SCORE, SCORE), min_size=1, max_size=5), st.sampled_from(["source", "oracle"])
)
def test_source_validation_and_the_oracle_each_read_their_own_score(trials, rule):
    records = [
        TrialRecord(
            val_curve=curve,
            tested_epoch=curve.index(max(curve)) + 1,
            oracle_score=peeked,
            scores={"c": {"test_acc": tested, "n_test": 8, "n_unseen_class": 0}},
        )
        for curve, peeked, tested in trials
    ]
    scores = [max(curve) if rule == "source" else peeked for curve, peeked, _ in trials]
    assert selected(select(bracket_of(rule, len(trials)), records, [[]] * len(trials))) == [
        scores.index(max(scores))
    ]


@given(st.lists(st.tuples(CURVE, CURVE, CURVE), min_size=1, max_size=5))
def test_leaving_one_out_trains_only_the_winner_on_all_sources_and_only_to_its_epoch(trials):
    bracket, records = bracket_of("leave_one_out", len(trials)), [TrialRecord() for _ in trials]
    inner = [[TrialRecord(val_curve=decoy, other_curve=own) for own in curves] for decoy, *curves in trials]
    means = {
        (number, epoch + 1): fmean(own[epoch] for own in curves)
        for number, (_, *curves) in enumerate(trials)
        for epoch in range(EPOCHS)
    }
    winner, epoch = max(means, key=means.get)

    waiting = select(bracket, records, [*inner[:-1], [inner[-1][0], TrialRecord()]])
    assert not any(own.until_epoch for own in waiting.verdicts)
    assert waiting.inner_verdicts[-1][1].until_epoch == EPOCHS
    verdicts = select(bracket, records, inner).verdicts
    assert {number: own.until_epoch for number, own in enumerate(verdicts) if own.until_epoch} == {
        winner: epoch
    }
    records[winner] = TrialRecord(val_curve=[0] * epoch, tested_epoch=epoch)
    assert selected(select(bracket, records, inner)) == [winner]


def test_the_next_best_takes_the_place_of_a_failed_winner():
    inner = [[TrialRecord(val_curve=[0] * EPOCHS, other_curve=[score] * EPOCHS)] for score in (0.9, 0.5, 0.7)]
    records = [TrialRecord(error="not finite"), TrialRecord(), TrialRecord()]
    verdicts = select(bracket_of("leave_one_out", 3), records, inner).verdicts
    assert [own.status for own in verdicts] == ["failed", "pruned", "pending"]


@pytest.mark.parametrize(("warm_epochs", "epoch"), [(0, 1), (1, 2), (EPOCHS, EPOCHS)])
def test_leaving_one_out_passes_over_a_warm_up_but_never_the_last_epoch(warm_epochs, epoch):
    bracket = bracket_of("leave_one_out", 1)
    bracket.trials[0].warm_epochs = warm_epochs
    inner = [[TrialRecord(val_curve=[0] * EPOCHS, other_curve=[0.9, 0.8, 0.7])]]
    assert select(bracket, [TrialRecord()], inner).verdicts[0].until_epoch == epoch
