import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.end_to_end.commands import ssel, write_experiment
from tests.samples import write_dataset


@dataclass
class Run:
    experiment: Path
    out: Path
    stdout: str
    stderr: str

    def copy_to(self, folder):
        return Path(shutil.copytree(self.out, folder / "out", symlinks=True))


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """ERM and SSEL over an easy and a hard dataset. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("grid")
    easy = write_dataset(folder / "easy")
    write_dataset(folder / "hard", noise=500)
    (easy / "a" / "flat" / "empty.png").touch()
    (easy / "a" / "flat" / "text.jpg").write_text("no picture")
    (easy / "a" / "flat" / "cut.png").write_bytes((easy / "a" / "flat" / "0.png").read_bytes()[:200])
    write_dataset(folder / "extra", ["c"], per_class=4, noise=30, classes=["only_here"])
    shutil.move(folder / "extra" / "c" / "only_here", easy / "c")
    shutil.copy(easy / "a" / "tall" / "0.png", easy / "b" / "tall" / "copy.png")
    experiment = write_experiment(
        folder, datasets=["easy", "hard"], methods=["erm", "ssel"], seeds=2, report=True
    )
    result = ssel("run", experiment, "--out", folder / "out")
    return Run(experiment, folder / "out", result.stdout, result.stderr)
