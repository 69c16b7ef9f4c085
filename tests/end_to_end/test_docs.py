import io
import re
import shlex
import subprocess
import sys

import pytest

from orchestrator.planning.candidates import rows_of
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from tests.end_to_end.commands import CHECKOUT, read_csv, ssel
from tests.samples import write_dataset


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


@pytest.mark.long
def test_the_readmes_commands_lead_from_a_folder_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "path/to/folders")
    write_dataset(tmp_path / "path/to/new/images", ["new"], per_class=1, noise=30)
    small = [
        "encoder=small_cnn",
        "train.image_size=16",
        "train.batch_size=6",
        "train.epochs=8",
        "ssel.heads=2",
    ]
    lines = [line for block in examples("../README.md", "sh") for line in block.splitlines()]
    for _, command, *arguments in (shlex.split(line) for line in lines if line.startswith("ssel ")):
        shown = ssel(command, *arguments, *small * (command == "run")).stdout
    assert (tmp_path / "runs/mine/report.html").exists() and (tmp_path / "runs/mine/table.tex").exists()
    assert read_csv(io.StringIO(shown))["class"].tolist() == ["flat", "tall", "tiled"]
