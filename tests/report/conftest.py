import pytest

from benchmarks.report import write_records
from orchestrator.report.write import write_report
from tests.orchestration.records import grid_of

DOMAINS = ["<b>x</b>", "a_b & 5%"]
CLASSES = ["=1+1", "_<script>$x^$", "../\udcff\x01猫"]
ROWS = {"erm": 1.0, "ssel": 2.0, "=1+1": 1.5, r"[a]|*b* \input{c} ~^#$ -- `d` <i>": 0.5}


@pytest.fixture(scope="session")
def oddly_named(tmp_path_factory):
    """The folder of a run with its report."""
    datasets = {"</style>../<b>x</b>": (dict.fromkeys(DOMAINS, 30), CLASSES)}
    path = tmp_path_factory.mktemp("report") / "<b>run"
    folder = write_records(path, datasets, ROWS, seeds=2, epochs=3, head_counts=[2, 3])
    write_report([grid_of(folder)], path)
    return path
