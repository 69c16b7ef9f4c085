"""`ssel export`. What can be refused without PyTorch is refused before it loads."""

from orchestrator.console import say
from orchestrator.shipping.choice import choose_trial
from orchestrator.shipping.output_file import output_file, require_apart
from orchestrator.state.grid import Grid
from orchestrator.state.records import RunFolder
from orchestrator.storage import user_location
from ssel.errors import InputError
from ssel.files import write_whole


def export_trial(folder: RunFolder, wanted: str | None, to: str, encoder_weights: str | None) -> None:
    path = output_file("--to", to, ".safetensors", ".onnx")
    if path.parent.parent == folder.path / "trials":
        raise InputError(f"--to must not be in a trial's folder, as {path} is. It could replace a record.")
    grid = Grid(folder, folder.read())
    trial = choose_trial(grid, wanted)
    named = trial.planned.params.get("encoder_weights", grid.run.experiment.get("encoder_weights"))
    for file in filter(None, [encoder_weights, named]):
        require_apart("--to", path, "the encoder's weights", user_location("--encoder-weights", file))

    from orchestrator.shipping.trial_model import trial_model
    from ssel.onnx_file import as_onnx

    model = trial_model(grid, trial, encoder_weights, named)
    data = as_onnx(model) if to.lower().endswith(".onnx") else model.as_safetensors()
    write_whole(path, data)
    say(f"Trial {trial.id}, {trial}: {trial.record.val_acc:.1%} on source validation.")
    if trial.record.is_at_chance:
        say("That is no better than chance.")
    say(f"Wrote {path} ({len(data) / 1e6:.1f} MB): {len(model.classes)} classes, {model.card.image_size} px.")
