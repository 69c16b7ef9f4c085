import os
import subprocess
import sys

import pytest

from tests.end_to_end.commands import CHECKOUT, check_complete_run, ssel


def test_the_demo_is_far_above_chance(tmp_path):
    ssel("run", "demo", "seeds=1", "targets=[poster]", HOME=str(tmp_path))
    assert check_complete_run(tmp_path / "ssel-runs" / "demo").test_acc.min() > 0.8
    assert not (tmp_path / ".ray").exists() and not (tmp_path / "ray_bootstrap_config.yaml").exists()


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(source, tmp_path):
    """Of the last commit. The dependencies are this environment's."""
    requirement, site = f"git+{CHECKOUT.as_uri()}", tmp_path / "site"
    if source == "wheel":
        subprocess.run(["git", "clone", "--quiet", CHECKOUT, tmp_path / "clone"], check=True)
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone"], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement], check=True
    )
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output(
        [sys.executable, "-c", "import orchestrator as o; print(o.__file__)"], **installed
    )
    assert where.startswith(str(site))
    subprocess.check_output([site / "bin" / "ssel", "run", "demo", "seeds=1", "--out", "out"], **installed)
    assert check_complete_run(tmp_path / "out").test_acc.min() > 0.8
