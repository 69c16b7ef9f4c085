"""What a method may do. Every hook is optional, and the loop knows no method by name."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from ssel.network import Network, Pass, Predictor, Shapes


class Method(nn.Module):
    """State that must survive a checkpoint is a parameter or a buffer. Methods never store the network."""

    name: ClassVar[str]  # also its section in the experiment file
    version: ClassVar[int]  # part of a trial's identity: raise it when the same settings train differently

    @dataclass(frozen=True, kw_only=True)
    class Config:
        pass

    def __init__(self, config: Any, shapes: Shapes) -> None:
        super().__init__()
        self.config, self.shapes = config, shapes

    def predictor(self) -> Predictor | None:
        """Replaces the linear classifier."""
        return None

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        """Move state, on the device and without gradients. Returns a vector for each name to trace."""
        return {}

    def after_epoch(self, network: Network) -> dict[str, Tensor]:
        """Runs before validation. Returns a vector for each name to put in the history."""
        return {}
