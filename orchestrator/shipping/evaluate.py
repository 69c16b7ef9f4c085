"""`ssel evaluate`."""

from collections import Counter
from contextlib import ExitStack

import numpy as np

from orchestrator.console import aligned, say
from orchestrator.data.names import in_order
from orchestrator.shipping.answers import COLUMNS, readable_answers
from orchestrator.shipping.labelled import readings, with_model_classes
from orchestrator.shipping.model_file import ModelFile
from orchestrator.shipping.output_file import output_file, require_apart, writing_text
from orchestrator.state.records import row_writer
from orchestrator.storage import user_location
from orchestrator.wording import some
from ssel.metrics import METRICS


def evaluate_folder(model: ModelFile, folder: str, out: str | None) -> None:
    path = None if out is None else output_file("--out", out, ".csv")
    require_apart("--out", path, "the labels", root := user_location("FOLDER", folder))
    found = readings(root)
    engine = model.start()
    manifest, classes = with_model_classes(found, engine.card, root), engine.card.classes
    for note in manifest.notes:
        say(note)
    images = [(domain, image) for domain, own in manifest.domains.items() for image in own]
    scored: dict[str, list[tuple[str, np.ndarray]]] = {}  # by domain: each image's label and logits
    with ExitStack() as stack:
        columns = (*COLUMNS, "label", "domain")
        write = row_writer(stack.enter_context(writing_text(path)), columns) if path else None
        for number, answer in readable_answers(engine, manifest.paths):
            domain, image = images[number]
            scored.setdefault(domain, []).append((image.label, answer.logits))
            if write:
                write(answer.row(image.path, classes) | {"label": image.label, "domain": domain})
    for line in _summary(scored, classes, len(images)):
        say(line)


def _summary(scored: dict[str, list[tuple[str, np.ndarray]]], classes: list[str], files: int) -> list[str]:
    counts = Counter(label for own in scored.values() for label, _ in own)
    names = in_order(counts)
    overall, by_class = zip(*(_columns(own, classes, names) for own in scored.values()), strict=True)
    lines = [
        *aligned(["metric", *scored], [[*row] for row in zip(["images", *METRICS], *overall, strict=True)]),
        "",
        *aligned(["correct in class", *scored], [[*row] for row in zip(names, *by_class, strict=True)]),
    ]
    if unseen := [name for name in names if name not in classes]:
        wrong = sum(counts[name] for name in unseen)
        lines.append(f"Images of classes that the model lacks count as wrong: {wrong:,} of {some(unseen)}.")
    if unreadable := files - counts.total():
        lines.append(f"Unreadable files are left out: {unreadable:,} of {files:,}.")
    return lines


def _columns(
    scored: list[tuple[str, np.ndarray]], classes: list[str], shown: list[str]
) -> tuple[list[str], list[str]]:
    """One domain's metrics, and its hits in each class."""
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(label, -1) for label, _ in scored])
    logits = np.stack([own for _, own in scored])
    counts = Counter(label for label, _ in scored)
    hits = Counter(label for label, own in scored if classes[own.argmax()] == label)
    return (
        [f"{len(labels):,}", *(f"{metric(logits, labels):.4f}" for metric in METRICS.values())],
        [f"{hits[name]:,} of {counts[name]:,}" if counts[name] else "" for name in shown],
    )
