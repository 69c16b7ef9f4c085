"""`ssel run full_grid` as a Ray job: ray job submit --working-dir . -- python jobs/full_grid.py"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python looks in jobs/, not in the checkout, where the cluster may not have installed the packages.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from orchestrator.cli import app

    app(["run", "full_grid", *sys.argv[1:]], prog_name="ssel")
