import csv
import hashlib
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import yaml
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from PIL import Image
from safetensors.numpy import save_file
from sklearn.metrics import confusion_matrix
from typer.testing import CliRunner

from benchmarks.report import find_browser, open_in_browser
from orchestrator.cli import app
from orchestrator.commands.run import _report
from orchestrator.report.figures.confusion import confusion_counts
from orchestrator.report.mistakes import confident_mistakes
from orchestrator.report.outputs import Outputs, score_results
from orchestrator.report.write import is_up_to_date
from orchestrator.state.records import RunFolder, TrialRecord, write_record
from tests.end_to_end.commands import CHECKOUT
from tests.orchestration.records import grid_of, made_up_run, record
from tests.report.conftest import CLASSES, DOMAINS, ROWS
from tests.report.made_up import studies_of
from tests.report.pages import chart_texts, embedded, read_page, table_rows


def report(*arguments, expect=0):
    result = CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def test_names_stay_text_in_the_page_and_its_charts(oddly_named):
    page = read_page(oddly_named)
    header, *rows = table_rows(page.table)
    assert header[1:3] == DOMAINS and {row[0] for row in rows} == {*ROWS} and page.h1.text == "<b>run"
    assert not page.select("script, i") and "x" not in [own.text for own in page.select("b")]
    assert {*DOMAINS, *CLASSES[:2], r"../\udcff\x01猫"} <= set().union(*chart_texts(page).values())


def test_names_stay_text_in_markdown_and_csv(oddly_named):
    rendered = MarkdownIt().enable("table").render((oddly_named / "table.md").read_text())
    header, *rows = table_rows((page := BeautifulSoup(rendered, "html.parser")).table)
    assert (
        header[1:3] == DOMAINS and [row[0] for row in rows] == [*ROWS] and not page.select("b, i, em, code")
    )
    metrics = csv.DictReader((oddly_named / "metrics.csv").read_text().splitlines())
    assert "'=1+1" in {row["method"] for row in metrics}


def test_the_page_holds_every_figure_and_refers_to_nothing_outside(oddly_named):
    page = read_page(oddly_named)
    charts = {own["title"]: embedded(own) for own in page.select(".chart")}
    assert charts == {f"figures/{own.name}": own.read_bytes() for own in (oddly_named / "figures").iterdir()}
    assert {name.removesuffix(".svg").split("-")[1] for name in charts} == {
        *("differences", "loss_weights", "vote_weights", "heads_against_the_vote", "head_count"),
        *("learning_curves", "validation_against_held_out", "tsne", "confusion"),
        *("spread_over_seeds", "spread_over_settings", "metric_radar", "metric_matrix"),
    }
    links = [own.get("src") or own["href"] for own in page.select("[src], [href]")]
    assert all(link.startswith("data:") or page.select(link) for link in links)
    # 20 trials of 3 epochs, of which 4 were cut after the first.
    assert [own.text for own in page.select(".figures dd")][-2:] == ["4", f"{8 / 60:.0%}"]


def test_mistakes_and_confusions_follow_from_the_logits():
    logits, labels = np.array([[9.0, 0], [0, 1], [5, 0], [0, 20]]), np.array([0, 0, 1, -1])
    outputs = Outputs(["p", "q"], labels, logits, logits[:, None], np.array([1, 2, -1, 4]))
    assert [own[:3] for own in confident_mistakes(outputs)] == [("f" * 16, "q", "p"), (f"{2:016}", "p", "q")]
    expected = confusion_matrix(labels, logits.argmax(axis=1), labels=[0, 1, -1])[:, :2]
    assert (confusion_counts([outputs, outputs]) == 2 * expected).all()


def test_a_stored_partial_run_keeps_its_thumbnails_when_it_leaves_its_shards(tmp_path):
    stored = shutil.copytree(CHECKOUT / "tests" / "stored" / "v1", tmp_path / "v1")
    run = (folder := RunFolder(stored / "run")).read()
    run.experiment["shard_cache"] = str(stored / "shards")
    write_record(folder.record, run)
    report(folder.path)
    moved = shutil.move(folder.path, tmp_path / "moved")
    shutil.rmtree(stored / "shards")
    report(moved, "--out", tmp_path / "again")
    page = read_page(tmp_path / "again")
    assert (
        table_rows(page.table)[1][:4] == ["ssel", "50.0", "missing", "missing"]
        and "Partial" in page.header.text
    )
    assert len(page.select(".mistakes img")) == 5

    files = {hashlib.sha256(own.read_bytes()).hexdigest()[:12]: own for own in stored.glob("data/a/*/*")}
    for item in page.select(".mistakes li"):
        shown, original = (
            Image.open(io.BytesIO(embedded(item.img))),
            Image.open(file := files[item.code.text]),
        )
        assert file.parent.name == item.b.text
        assert np.abs(np.array(shown.convert("L"), float) - np.array(original.convert("L"))).mean() < 8

    run.experiment["thumbnails"] = False
    write_record(RunFolder(moved).record, run)
    report(moved)
    page = read_page(moved)
    assert page.select(".mistakes li") and not page.select(".mistakes img")


def test_a_new_report_removes_its_own_old_figures_only(tmp_path):
    folder = made_up_run(tmp_path, seeds=[0])
    record(folder, "0-0-0", [0.5])
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "mine.svg").touch()
    report(tmp_path, "--pdf")
    assert (tmp_path / "figures" / "set-learning_curves-a.pdf").read_bytes().startswith(b"%PDF")
    report(tmp_path)
    assert (tmp_path / "figures" / "set-learning_curves-a.pdf").exists() and is_up_to_date(grid_of(folder))
    folder.trial("0-0-0").write(TrialRecord(error="It <b>broke"))
    assert not is_up_to_date(grid_of(folder))
    report(tmp_path)
    assert [own.name for own in (tmp_path / "figures").iterdir()] == ["mine.svg"]
    assert "It <b>broke" in (page := read_page(tmp_path)).text and "no result to compare" in page.h2.text


@pytest.mark.parametrize("name", ["report.html", "table.md", "table.tex", "metrics.csv"])
def test_another_folder_keeps_the_users_own_files(tmp_path, name):
    command = made_up_run(tmp_path / "run").path, "--out", tmp_path
    for _ in range(2):
        report(*command)
    (tmp_path / name).write_text("mine")
    assert name in report(*command, expect=2) and (tmp_path / name).read_text() == "mine"


def test_a_run_that_ends_while_its_report_is_written_keeps_its_results(tmp_path, monkeypatch):
    made_up_run(tmp_path)

    def end_run(*_, **__):
        (tmp_path / "results.csv").write_text("final")

    monkeypatch.setattr("orchestrator.report.write.write_report", end_run)
    report(tmp_path)
    assert (tmp_path / "results.csv").read_text() == "final"


def test_the_page_does_not_name_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "ada"))
    run = (folder := made_up_run(tmp_path)).read()
    run.command, run.experiment = f"ssel run demo --out {home}/x", {"data_root": f"{home}", "x": f"{home}m"}
    write_record(folder.record, run)
    folder.trial("0-0-0").write(TrialRecord(error=f"No file {home}/y"))
    report(tmp_path)
    text = read_page(tmp_path).text
    assert "--out ~/x" in text and "No file ~/y" in text and text.count(str(home)) == 1 and f"{home}m" in text
    assert yaml.safe_load(read_page(tmp_path).select_one("details pre").text)["data_root"] == "~"


def test_with_nothing_held_out_each_source_counts_the_same(tmp_path):
    run = (folder := made_up_run(tmp_path, targets=["a"], seeds=[0])).read()
    run.brackets[0].sources, run.brackets[0].target, run.brackets[0].targets = ["source", "a"], "", []
    write_record(folder.record, run)
    (trial := folder.trial("0-0-0")).write(TrialRecord(val_curve=[0.5] * 4, tested_epoch=1))
    tensors = {}
    for domain, labels in {"source": np.zeros(9, int), "a": np.ones(1, int)}.items():
        logits = np.tile([1.0, 0], (len(labels), 1))
        own = {"labels": labels, "logits": logits, "head_logits": logits[:, None], "keys": labels}
        tensors |= {f"val/{domain}/{name}": value for name, value in own.items()}
    save_file(tensors, trial.outputs, {"format": "1", "classes": '["p", "q"]'})
    assert [own["accuracy"] for own in score_results(*studies_of(folder)).values()] == [0.5]


def test_damaged_logits_cost_only_their_metrics(tmp_path):
    folder = made_up_run(tmp_path, targets=["a"], seeds=[0])
    record(folder, "0-0-0", [0.5] * 4, a=0.25)
    folder.trial("0-0-0").outputs.write_bytes(b"cut short")
    report(tmp_path)
    assert "25.0" in (page := read_page(tmp_path)).table.text and "left out here: 1." in page.text


def test_bad_input_names_its_cause(tmp_path):
    assert "holds no run" in report(tmp_path, expect=2)
    made_up_run(tmp_path)
    assert "Did you mean 'ssel'" in report(tmp_path, "--baseline", "sel", expect=2)
    assert "must be a folder" in report(tmp_path, "--out", tmp_path / "run.json", expect=2)


def test_a_report_that_cannot_be_written_does_not_end_the_run(tmp_path, capsys):
    folder = made_up_run(tmp_path)
    (tmp_path / "table.md").mkdir()
    _report(grid_of(folder))
    assert "The report was not written" in capsys.readouterr().out


@pytest.mark.long
@pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs TeX and Poppler"
)
def test_the_latex_table_compiles_fits_and_keeps_the_names(oddly_named, tmp_path):
    shutil.copy(oddly_named / "table.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\textwidth=6.5in\begin{document}\input{table}\end{document}"
    )
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, text=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert "Overfull" not in log and all(
        name in text for name in ["<b>x</b>", "b & 5%", "=1+1", r"\input{c}"]
    )


@pytest.mark.long
@pytest.mark.skipif(not find_browser(), reason="needs Chromium")
def test_the_page_opens_with_an_empty_console_and_no_request(oddly_named, tmp_path):
    def visit(page):
        console = open_in_browser(page, f"--log-net-log={tmp_path / 'net.json'}")
        events = [own.get("params", {}) for own in json.loads((tmp_path / "net.json").read_text())["events"]]
        # The browser's own requests have no initiator.
        return console, [
            own["url"] for own in events if own.get("initiator", "not an origin") != "not an origin"
        ]

    (tmp_path / "control.html").write_text(
        '<img src="http://127.0.0.1:19999/a"><script>console.error(1)</script>'
    )
    assert all(visit(tmp_path / "control.html"))
    assert visit(oddly_named / "report.html") == ([], [])
