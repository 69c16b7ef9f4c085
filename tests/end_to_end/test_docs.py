import io
import os
import re
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.planning.candidates import rows_of
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from tests.end_to_end.commands import BIN, CHECKOUT, listening_hosts, read_csv, ssel, still_running, wait_for
from tests.samples import write_dataset

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("number", "shown"), [pytest.param(0, "ssel.heads", marks=pytest.mark.long), (1, "1.0")]
)
def test_the_python_examples_run_as_scripts(number, shown, tmp_path):
    (tmp_path / "example.py").write_text(examples("python.md", "python")[number])
    assert shown in subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)


def test_the_example_file_is_valid_and_every_key_is_documented(tmp_path):
    (tmp_path / "example.yaml").write_text(examples("experiment.md", "yaml")[0])
    resolved = parse_experiment(read_settings(tmp_path / "example.yaml")).resolved()
    keys = read_settings(resolved | {"search": None, "compare": None}).values
    manual = "".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md"))
    assert len(keys) > 25 and [key for key in keys if f"`{key}`" not in manual] == []


def test_the_search_example_gives_every_row_the_same_rates(tmp_path):
    (tmp_path / "example.yaml").write_text(examples("search.md", "yaml")[0])
    rows = rows_of(parse_experiment(read_settings(tmp_path / "example.yaml")))
    rates = [{own.recipe.train.lr for own in candidates} for _, candidates in rows]
    assert len(rates[0]) == 12 and rates == [rates[0]] * 3


def test_every_run_of_a_preset_that_the_docs_show_has_a_plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    write_dataset(tmp_path / "path/to/folders", per_class=2)
    shown = re.findall(r"ssel (run [a-z_\d]+ [^`\n]*)", "".join(page.read_text() for page in PAGES))
    assert len(shown) > 5
    for command in shown:
        result = CliRunner().invoke(app, [*shlex.split(command, True), "--dry-run"])
        assert result.exit_code == 0 and re.search(r"\d trials?$", result.output), (command, result.output)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
            assert anchor in anchors, (page.name, name, anchor)


@pytest.mark.long
def test_the_readmes_commands_lead_from_a_folder_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "path/to/folders")
    write_dataset(tmp_path / "path/to/new/images", ["new"], per_class=1, noise=30)
    small = [
        "encoder=small_cnn",
        "train.image_size=16",
        "train.encoder_lr=3e-3",
        "train.freeze_batch_norm=false",
    ]
    lines = [line for block in examples("../README.md", "sh") for line in block.splitlines()]
    for _, command, *arguments in (shlex.split(line, True) for line in lines if line.startswith("ssel ")):
        shown = ssel(command, *arguments, *small * (command == "run")).stdout
    assert (tmp_path / "runs/mine/report.html").exists() and (tmp_path / "runs/mine/table.tex").exists()
    assert read_csv(io.StringIO(shown))["class"].tolist() == ["flat", "tall", "tiled"]


def test_the_version_is_that_of_the_changelogs_first_entry():
    newest = re.search(r"## (.*)", (CHECKOUT / "CHANGELOG.md").read_text())[1]
    assert f"ssel-orchestrator {newest}," in CliRunner().invoke(app, ["--version"]).output


@pytest.mark.long
def test_the_manuals_head_takes_a_job_from_another_terminal_and_keeps_its_results(tmp_path):
    (script,) = (own for own in examples("running.md", "sh") if "ray start" in own)
    script = script.replace("source .venv/bin/activate", "").replace("ray start", "exec ray start")
    terminal = {"HOME": str(tmp_path), "PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    log = tmp_path / "head.log"
    with log.open("w") as file:
        head = subprocess.Popen(["bash", "-ec", script], env=terminal, stdout=file, stderr=file)
    try:
        wait_for(lambda: "--block" in log.read_text() or head.poll() is not None)
        processes = psutil.Process(head.pid).children(recursive=True)
        assert listening_hosts(processes) <= {"127.0.0.1", "::1"}
        write_dataset(tmp_path / "data/mine")
        small = (
            "encoder=small_cnn train.epochs=1 train.batch_size=4 ssel.heads=2 seeds=1 targets=a report=false"
        )
        submit = "ray job submit --address http://127.0.0.1:8265 --working-dir . -- python jobs/full_grid.py"
        command = f"{submit} datasets={tmp_path}/data/mine {small}"
        subprocess.run(command.split(), env=terminal, cwd=CHECKOUT, check=True, timeout=300)
        assert read_csv(tmp_path / "ssel-runs/full_grid/results.csv").status.tolist() == ["finished"]
    finally:
        head.send_signal(signal.SIGINT)
        head.wait(60)
    wait_for(lambda: not still_running(processes), timeout_s=30)
