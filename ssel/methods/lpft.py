from dataclasses import dataclass
from typing import Any

from ssel.errors import require
from ssel.method import Method, Run


class LPFT(Method):
    """Trains the heads alone at first, so that their random start does not distort pretrained features."""

    name = "lpft"
    paper = "Kumar et al., Fine-Tuning Can Distort Pretrained Features, 2022"
    needs = ("a trainable encoder",)

    @dataclass(frozen=True, kw_only=True)
    class Config:
        probing: float = 0.1  # the share of the run in which the encoder is frozen

        def __post_init__(self) -> None:
            require(0 < self.probing < 1, "probing", self.probing, "between 0 and 1")

    @classmethod
    def warm_up(cls, config: Any) -> float:
        return config.probing

    def between_steps(self, run: Run) -> None:
        run.train_encoder(run.steps_done >= max(self.step_at(self.config.probing), 1))
