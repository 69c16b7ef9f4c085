"""What a recipe builds and a step trains."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ssel.encoders import Encoded
from ssel.method import Method
from ssel.network import Network


class Model(nn.Module):
    """The network and its methods in one tree, so that one `state_dict` holds all state."""

    def __init__(self, network: Network, methods: list[Method]) -> None:
        super().__init__()
        self.network, self.methods = network, methods
        self.method_state = nn.ModuleDict({method.name: method for method in methods})
        self.encode: Callable[[nn.Module, Tensor], Encoded] = _encode  # in a step; it may be compiled
        self.is_replayable = False

    def forward(self, work: Callable[[], Any]) -> Any:
        """Lets `functional_call` run anything with other weights."""
        return work()

    def owner(self, hook: str) -> Method | None:
        return next((method for method in self.methods if method.uses(hook, method.config)), None)


def _encode(encoder: nn.Module, images: Tensor) -> Encoded:
    return encoder(images)
