from hypothesis import given
from hypothesis import strategies as st

from orchestrator.state.asha import Rung, Standing, Verdict, decide, epochs_left, ladder, planned_epochs

EPOCHS = 9
curves = st.lists(st.lists(st.integers(0, 6), min_size=EPOCHS, max_size=EPOCHS), min_size=1, max_size=9)


def play(rungs, curves, random, fails_at=None):
    """Runs legs in a random order, and returns the verdicts and each candidate's epochs."""
    done, failed = [0] * len(curves), set()
    while True:
        standings = [
            Standing(c[:n], EPOCHS, n == EPOCHS, i in failed)
            for i, (c, n) in enumerate(zip(curves, done, strict=True))
        ]
        verdicts = decide(rungs, standings)
        if not (legs := [(number, v.until_epoch) for number, v in enumerate(verdicts) if v.until_epoch]):
            return verdicts, done
        if not fails_at:
            assert epochs_left(rungs, standings) == planned_epochs(rungs, [EPOCHS] * len(curves)) - sum(done)
        number, until_epoch = random.choice(legs)
        if until_epoch >= (fails_at or {}).get(number, EPOCHS + 1):
            failed.add(number)
        else:
            done[number] = until_epoch


def by_complete_rungs(rungs, curves):
    alive, done = list(range(len(curves))), [EPOCHS] * len(curves)
    for epoch, keep in rungs:
        ranked = sorted(alive, key=lambda number: (-max(curves[number][:epoch]), number))
        for number in ranked[keep:]:
            done[number] = epoch
        alive = ranked[:keep]
    return min(alive, key=lambda number: (-max(curves[number]), number)), done


def test_the_papers_grid_trains_42_of_120_epochs():
    assert ladder(4, 30, 3, 2) == [Rung(3, 2), Rung(6, 1)]
    assert planned_epochs(ladder(4, 30, 3, 2), [30] * 4) == 42
    assert ladder(1, 30, 3, 2) == ladder(4, 3, 3, 2) == []


@given(curves, st.integers(1, 4), st.integers(2, 3), st.randoms())
def test_no_order_of_arrival_changes_the_outcome(curves, grace, factor, random):
    rungs = ladder(len(curves), EPOCHS, grace, factor)
    verdicts, done = play(rungs, curves, random)
    winner, expected = by_complete_rungs(rungs, curves)
    assert done == expected
    assert [number for number, verdict in enumerate(verdicts) if verdict.selected] == [winner]
    assert [verdict.status for verdict in verdicts] == ["finished" if n == EPOCHS else "pruned" for n in done]


@given(curves, st.dictionaries(st.integers(0, 8), st.integers(1, EPOCHS), min_size=1), st.randoms())
def test_whatever_fails_a_bracket_closes_and_selects_one_if_any_is_left(curves, fails_at, random):
    verdicts, _ = play(ladder(len(curves), EPOCHS, 1, 2), curves, random, fails_at)
    statuses = {verdict.status for verdict in verdicts}
    assert "pending" not in statuses
    assert sum(verdict.selected for verdict in verdicts) == (statuses != {"failed"})


def test_promotion_does_not_wait_for_scores_that_cannot_matter():
    standings = [Standing([0.9], 9), Standing([0.5], 9), Standing([0.4], 9), Standing([], 9)]
    assert decide([Rung(1, 2)], standings) == [
        Verdict("pending", 9),
        Verdict("pending"),
        Verdict("pruned"),
        Verdict("pending", 1),
    ]


def test_the_peak_is_selected_not_the_end():
    standings = [Standing([0.7, 0.7], 2, finished=True), Standing([0.9, 0.6], 2, finished=True)]
    assert [verdict.selected for verdict in decide([], standings)] == [False, True]


def test_a_failed_survivor_gives_way_to_the_next_best():
    standings = [Standing([0.9, 0.9], 9, failed=True), Standing([0.2], 9), Standing([0.5], 9)]
    assert decide([Rung(1, 1)], standings) == [Verdict("failed"), Verdict("pruned"), Verdict("pending", 9)]
