"""The images that a model got wrong with the most confidence."""

from typing import NamedTuple

import numpy as np

from orchestrator.report.outputs import Outputs
from ssel.metrics import probabilities

SHOWN = 8


class Mistake(NamedTuple):
    key: str  # the first digits of the file's SHA-256
    actual: str
    predicted: str
    confidence: float


def confident_mistakes(outputs: Outputs) -> list[Mistake]:
    """A class that no source has cannot be got right, so it is left out."""
    shares, labels, keys = probabilities(outputs.logits), outputs.labels, outputs.keys.view(np.uint64)
    answers, confidence = shares.argmax(axis=1), shares.max(axis=1)
    wrong = np.flatnonzero((answers != labels) & (labels >= 0))
    return [
        Mistake(f"{keys[n]:016x}", outputs.classes[labels[n]], outputs.classes[answers[n]], confidence[n])
        for n in wrong[np.argsort(-confidence[wrong], kind="stable")[:SHOWN]]
    ]
