"""What a released version wrote must keep opening. Never regenerate tests/stored; add a folder."""

import shutil

import pytest
from safetensors.torch import load_file

from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from orchestrator.state.records import TrialFolder
from tests.end_to_end.commands import CHECKOUT, read_csv, results, ssel
from tests.samples import CPU

VERSIONS = sorted(run.parent for run in CHECKOUT.glob("tests/stored/*/run"))


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_half_done_run_resumes_from_its_shards_records_and_checkpoint(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    assert "1 finished, 1 pending" in ssel("status", folder / "run").stdout
    ssel("run", folder / "tiny.yaml", "--out", folder / "run")

    before, after = results(stored / "run"), results(folder / "run")
    assert after.trial.equals(before.trial) and after.seconds[0] == before.seconds[0]
    assert after.status.tolist() == ["finished"] * 2
    old, new = (root / "run" / "trials" / after.trial[1] for root in (stored, folder))
    assert read_csv(new / "history.csv")[:1].equals(read_csv(old / "history.csv"))
    # Retraining could repeat the first epoch's numbers, but not its duration.
    assert TrialFolder(new).read().train_seconds[:1] == TrialFolder(old).read().train_seconds
    assert len(list(folder.glob("shards/*/*"))) == len(list(stored.glob("shards/*/*"))) == 2


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_model_fits_the_network(stored):
    recipe = parse_experiment(read_settings(stored / "tiny.yaml")).recipe("ssel", {})
    (path,) = stored.glob("run/trials/*/model.safetensors")
    assert not any(recipe.build(2, 1, CPU).network.load_state_dict(load_file(path)))
