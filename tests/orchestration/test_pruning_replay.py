from benchmarks.pruning import by_promotion, by_stopping, replay
from tests.orchestration.records import made_up_run, record

CURVES = [[score] * 8 for score in (0.1, 0.4, 0.3, 0.2)]


def test_promotion_has_one_outcome_where_rays_scheduler_depends_on_the_order():
    assert by_promotion(CURVES, 2, 2) == [[2, 8, 4, 2]]
    outcomes = by_stopping(CURVES, 2, 2)
    assert [8, 8, 8, 8] in outcomes and [2, 8, 2, 2] in outcomes


def test_a_replay_reports_what_an_early_cut_saves_and_costs(tmp_path, capsys):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0], candidates=2, epochs=10)
    record(folder, "0-0-0", [0.5] * 10, a=0.4)
    record(folder, "0-0-1", [0.1] * 4 + [0.6] * 6, a=0.7)
    replay("made up", folder.path)
    shown = capsys.readouterr().out
    assert "| 3, 2 | 35% | -10.00 | -30.00 |" in shown and "| 5, 2 | 25% | +0.00 | +0.00 |" in shown
