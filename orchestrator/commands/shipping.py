"""`ssel export`, `ssel predict` and `ssel evaluate`."""

from typing import Annotated

import typer

from orchestrator.commands.parts import FAILED, Folder, exit_statuses, open_run

commands = typer.Typer(rich_markup_mode=None)

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A file that ssel export wrote.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Precision = Annotated[
    str, typer.Option(help="fp32, bf16 or fp16. With auto, the trial's own if it is fast here, or else fp32.")
]
TrustPlugins = Annotated[
    bool, typer.Option("--trust-plugins", help="Import the encoder or method of your own that MODEL names.")
]


@commands.command()
def export(
    folder: Folder,
    to: Annotated[str, typer.Option(metavar="FILE", help="Ends in .safetensors or .onnx.")],
    trial: Annotated[
        str | None, typer.Option(metavar="ID", help="Or its start. Needed if the run selected several.")
    ] = None,
    encoder_weights: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where a frozen encoder's weights are now.")
    ] = None,
) -> None:
    """Write a trial's model as one file, with its classes and preprocessing."""
    with exit_statuses(resumes=False):
        from orchestrator.shipping.export import export_trial

        export_trial(open_run(folder), trial, to, encoder_weights)


@commands.command()
def predict(
    model: Model,
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE_OR_FOLDER", help="Folders are read to any depth.")
    ],
    out: Annotated[str | None, typer.Option(metavar="FILE.csv", help="Default: standard output.")] = None,
    device: Device = None,
    precision: Precision = "auto",
    trust_plugins: TrustPlugins = False,
) -> None:
    """Classify images, with the confidence and the heads' agreement."""
    with exit_statuses(resumes=False):
        from orchestrator.shipping.model_file import ModelFile
        from orchestrator.shipping.predict import predict_images

        if not predict_images(ModelFile(model, device, precision, trust_plugins), images, out):
            raise typer.Exit(FAILED)


@commands.command()
def evaluate(
    model: Model,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="<class>/<image>, or a whole dataset.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Also write each image's answer.")
    ] = None,
    device: Device = None,
    precision: Precision = "auto",
    trust_plugins: TrustPlugins = False,
) -> None:
    """Score a model on labelled images."""
    with exit_statuses(resumes=False):
        from orchestrator.shipping.evaluate import evaluate_folder
        from orchestrator.shipping.model_file import ModelFile

        evaluate_folder(ModelFile(model, device, precision, trust_plugins), folder, out)
