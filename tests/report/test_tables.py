import pytest

from orchestrator.report.markup import latex_tables, markdown_tables
from orchestrator.report.results import summary_rows
from orchestrator.report.verdict import verdict
from orchestrator.state.records import Readout, write_record
from ssel.errors import InputError
from tests.orchestration.records import grid_of
from tests.report.made_up import scored_run, studies_of

ERM = [0.5, 0.6, 0.7]
BETTER, WORSE, LEVEL = [0.55, 0.651, 0.749], [0.451, 0.549, 0.65], [0.56, 0.55, 0.72]
BARELY = [0.521, 0.63, 0.739]  # p = 0.029


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ({"ssel": BETTER}, "ssel beats erm by 5.0 points. 95% interval +4.8 to +5.2, paired over 3 seeds."),
        ({"ssel": WORSE}, "The baseline, erm, beats ssel."),
        ({"ssel": WORSE, "irm": WORSE}, "beats every other method."),
        ({"ssel": WORSE, "irm": WORSE, "dann": [None] * 3}, "The baseline, erm, beats ssel, irm."),
        ({"ssel": LEVEL}, "The difference between ssel and erm is within the noise."),
        ({"ssel": BETTER, "dann": LEVEL, "irm": WORSE}, "It is not clearly ahead of dann."),
        ({"ssel": BARELY}, "ssel beats erm"),
        ({"ssel": BARELY, "dann": LEVEL}, "Among 2 comparisons, that can still be luck."),
        ({"ssel": [0.6, 0.7, 0.8]}, "Every seed gave the same difference"),
        ({"ssel": [0.9, None, None]}, "One seed cannot tell a difference from noise."),
        ({"ssel": [(0.9, None)] * 3}, "No seed pairs a row with the baseline. Provisional"),
        ({"adapted": BETTER}, "erm reaches 60.0 ± 5.8% on held-out domains. From 3 seeds. There is no row"),
    ],
)
def test_the_verdict_claims_what_the_seeds_show(tmp_path, rows, said):
    (study,) = studies_of(scored_run(tmp_path, rows | {"erm": ERM}))
    assert said in " ".join(verdict(study)[1:])


def test_one_seed_has_no_error_bar_no_bold_and_no_winner(tmp_path):
    studies = studies_of(scored_run(tmp_path, {"erm": [0.1], "ssel": [0.9]}))
    assert "| ssel | +80.0 | none | 1 | one seed: no claim |" in (table := markdown_tables(studies))
    assert "| ssel | 90.0 | 90.0 | 90.0 |" in table and "±" not in table
    assert not {r"\pm", r"\textbf"} & {*latex_tables(studies).replace("$", " ").replace("{", " ").split()}
    assert verdict(studies[0]).tone == "unknown"


def test_cells_equal_the_summary_and_gaps_are_marked(tmp_path):
    folder = scored_run(tmp_path, {"erm": [(0.8, 0.4), (0.6, None), (0.7, 0.6)], "ssel": [(0.9, None)] * 3})
    (study,) = studies_of(folder)
    cells = {
        (row.label, name): own for row in study.rows for name, own in (row.cells | {"mean": row.mean}).items()
    }
    for row in summary_rows(grid_of(folder)):
        cell = cells[row["method"], row["target"]]
        assert (cell and vars(cell)) == (
            {key: row[key] for key in ("mean", "stderr", "n")} if row["n"] else None
        )
    table = markdown_tables([study])
    assert "| 50.0 ± 10.0 (n = 2 of 3) | 62.5 ± 2.5 (n = 2 of 3) | 50.0 (b) | 2 |" in table
    assert "| missing | missing | missing | 0 |" in table


def test_an_adaptation_is_marked_and_never_ranked(tmp_path):
    folder = scored_run(tmp_path, {"adapted": [0.97, 0.98, 0.99], "erm": ERM, "ssel": BETTER})
    (study,) = studies_of(folder)
    assert [str(row) for row in study.ranked] == ["ssel", "erm", "adapted *"]
    table = markdown_tables([study])
    assert table.count("| adapted") == 1 and r"| adapted \* | 98.0" in table and "| ssel | **65.0**" in table
    with pytest.raises(InputError, match="cannot be the baseline"):
        studies_of(folder, baseline="adapted")


def test_runs_share_a_table_but_an_oracle_is_set_apart(tmp_path):
    plain, other = scored_run(tmp_path / "x", {"erm": ERM}), scored_run(tmp_path / "y", {"erm": BETTER})
    oracle = scored_run(tmp_path / "z", {"erm": [0.97, 0.98, 0.99]}, selection="oracle")
    (study,) = studies_of(oracle, plain, other)
    assert verdict(study).headline == "y: erm beats x: erm by 5.0 points."
    assert [str(row) for row in study.ranked] == ["y: erm", "x: erm", "z: erm †"]
    for table in markdown_tables([study]), latex_tables([study]):
        assert "x, y: Selected on source validation." in table and "it has read target labels" in table
    assert "read target labels" in verdict(*studies_of(oracle)).reason
    assert "baseline, y: erm, beats" in verdict(*studies_of(plain, other, baseline="y: erm")).headline


def test_runs_on_other_images_get_tables_of_their_own(tmp_path):
    first, second = (scored_run(tmp_path / name, {"erm": ERM}) for name in "xy")
    (run := second.read()).datasets["set"]["a"].fingerprint = "changed"
    write_record(second.record, run)
    assert [study.name for study in studies_of(first, second)] == ["set (x)", "set (y)"]


def test_a_read_out_is_a_row_but_cannot_be_the_focus(tmp_path):
    folder = scored_run(tmp_path, {"ssel": [0.5]})
    for trial in map(folder.trial, "01"):
        readouts = {"1:9": Readout(val_acc=1, test_acc={"a": 0.7, "b": 0.8})}
        trial.write(trial.read().model_copy(update={"readouts": readouts}))
    (study,) = studies_of(folder)
    assert (
        r"| ssel \[vote 1:9\] | 70.0 | 80.0 | 75.0 |" in markdown_tables([study])
        and study.focus.label == "ssel"
    )
    with pytest.raises(InputError, match="--focus"):
        studies_of(folder, focus="ssel [vote 1:9]")


def test_runs_in_folders_of_one_name_are_not_named_by_their_whole_paths(tmp_path):
    (study,) = studies_of(*(scored_run(tmp_path / name / "out", {"erm": ERM}) for name in "xy"))
    assert [row.label for row in study.rows] == ["x/out: erm", "y/out: erm"]
