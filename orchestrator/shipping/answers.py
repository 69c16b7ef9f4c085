"""What a model says about each image, as rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from orchestrator.console import say
from orchestrator.progress import progress
from ssel.errors import InputError
from ssel.metrics import probabilities

if TYPE_CHECKING:
    from orchestrator.shipping.engine import Engine

COLUMNS = ("path", "class", "confidence", "agreement")
DIGITS = 6


class Answer(NamedTuple):
    logits: np.ndarray  # [C]: of the vote
    head_classes: np.ndarray  # [N]

    def row(self, path: str, classes: Sequence[str]) -> dict[str, Any]:
        chosen = int(self.logits.argmax())
        confidence, agreement = probabilities(self.logits[None]).max(), np.mean(self.head_classes == chosen)
        values = path, classes[chosen], round(float(confidence), DIGITS), round(float(agreement), DIGITS)
        return dict(zip(COLUMNS, values, strict=True))


def readable_answers(
    engine: "Engine", paths: Sequence[str], *, shows_progress: bool = True
) -> Iterator[tuple[int, Answer]]:
    """Each with the number of its path. Unreadable files are named as they come."""
    has_answered = False
    bar = progress("Classifying") if shows_progress else nullcontext(lambda share, text: None)
    with bar as report, closing(engine.answers(paths)) as answers:
        for number, answer in enumerate(answers):
            if isinstance(answer, str):
                say(f"Left out {paths[number]}: {answer}")
            else:
                has_answered = True
                yield number, answer
            report((number + 1) / len(paths), f"{number + 1:,} of {len(paths):,} images")
    if not has_answered:
        raise InputError("None of the files is a readable image.")
