"""Runs whose held-out accuracies a test dictates."""

from orchestrator.report.study import find_studies, name_runs
from orchestrator.state.records import Bracket, PlannedTrial, write_record
from tests.orchestration.records import grid_of, made_up_run, record


def scored_run(path, accuracies, **changes):
    """`accuracies` gives each method's list of seeds, each on targets a and b. None is still pending."""
    folder = made_up_run(path)
    run = folder.read()
    run.brackets = []
    for method, seeds in accuracies.items():
        for seed, scores in enumerate(seeds):
            for target, score in zip(
                "ab", scores if isinstance(scores, tuple) else [scores] * 2, strict=True
            ):
                trial = PlannedTrial(id=str(len(run.brackets)), params={}, epochs=1)
                keys = {
                    "dataset": "set",
                    "sources": ["source"],
                    "target": target,
                    "method": method,
                    "seed": seed,
                }
                marks = {"adaptation": method == "adapted"} | changes
                run.brackets.append(Bracket(**keys, **marks, rungs=[], trials=[trial], epoch_images=1))
                if score is not None:
                    record(folder, trial.id, [0.9], **{target: score})
    write_record(folder.record, run)
    return folder


def studies_of(*folders, **options):
    return find_studies(name_runs(list(map(grid_of, folders))), **options)
