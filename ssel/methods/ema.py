from dataclasses import dataclass

from torch import Tensor

from ssel.errors import require
from ssel.functional import flat_weights, load_flat_weights
from ssel.method import Method, Run
from ssel.network import Network, Pass


class EMA(Method):
    """Validates, selects and tests a moving average of the weights. It never feeds back into training.

    The decay at step t is min(decay, (1 + t) / (10 + t)), so a short run averages about its last tenth.
    """

    name = "ema"
    paper = (
        "Polyak and Juditsky, 1992; the uniform average is that of Arpit et al., Ensemble of Averages, 2022"
    )
    is_reconstructed = True

    @dataclass(frozen=True, kw_only=True)
    class Config:
        decay: float = 0.999
        uniform: bool = False  # the plain mean instead
        start: float = 0.02  # the share of the run that the plain mean leaves out

        def __post_init__(self) -> None:
            for name in ("decay", "start"):
                require(0 <= getattr(self, name) < 1, name, getattr(self, name), "from 0 to below 1")

    average: Tensor

    def attach(self, network: Network) -> None:
        self.register_buffer("average", flat_weights(network))

    def after_step(self, p: Pass, network: Network) -> dict[str, Tensor]:
        step = p.batch.step
        if self.config.uniform:
            newest = 1 / (step - self.step_at(self.config.start) + 1).clamp(min=1)
        else:
            newest = 1 - ((1 + step) / (10 + step)).clamp(max=self.config.decay)
        self.average.lerp_(flat_weights(network), newest.to(self.average.dtype))
        return {}

    def set_weights(self, run: Run) -> None:
        load_flat_weights(run.network, self.average)
