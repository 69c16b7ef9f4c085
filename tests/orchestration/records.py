"""Run folders with made-up curves."""

from orchestrator.state.asha import ladder
from orchestrator.state.grid import Grid
from orchestrator.state.records import (
    Bracket,
    DomainRecord,
    PlannedTrial,
    RunFolder,
    RunRecord,
    Score,
    TrialRecord,
    write_record,
)


def made_up_run(path, targets=("a", "b"), seeds=(0, 1), candidates=1, epochs=4):
    brackets = [
        Bracket(
            dataset="set",
            sources=["source"],
            target=target,
            method="ssel",
            seed=seed,
            rungs=ladder(candidates, epochs, 1, 2),
            trials=[
                PlannedTrial(id=f"{place}-{seed}-{number}", params={"ssel.heads": number + 2}, epochs=epochs)
                for number in range(candidates)
            ],
            epoch_images=10,
        )
        for seed in seeds
        for place, target in enumerate(targets)
    ]
    domain = DomainRecord(fingerprint="0", class_counts={"x": 5}, unreadable={})
    run = RunRecord(
        uid="uid",
        name="made-up",
        experiment={},
        versions={},
        datasets={"set": dict.fromkeys(["source", *targets], domain)},
        brackets=brackets,
        wandb={"project": "ssel", "entity": None},
    )
    write_record(RunFolder(path).record, run)
    return RunFolder(path)


def record(folder, trial, curve, **test_accuracies):
    scores = {
        name: Score(test_acc=value, n_test=5, n_unseen_class=0) for name, value in test_accuracies.items()
    }
    folder.trial(trial).write(TrialRecord(val_curve=curve, scores=scores))


def grid_of(folder):
    return Grid(folder, folder.read())
