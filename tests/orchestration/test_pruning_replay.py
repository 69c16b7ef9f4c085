from benchmarks.pruning import by_promotion, by_stopping

CURVES = [[score] * 8 for score in (0.1, 0.4, 0.3, 0.2)]


def test_promotion_has_one_outcome_where_rays_scheduler_depends_on_the_order():
    assert by_promotion(CURVES, 2, 2) == [[2, 8, 4, 2]]
    outcomes = by_stopping(CURVES, 2, 2)
    assert [8, 8, 8, 8] in outcomes and [2, 8, 2, 2] in outcomes
