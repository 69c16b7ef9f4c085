"""Domain generalization in plain PyTorch: methods that combine, and the one loop that trains them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssel.classifier import Classifier, load
    from ssel.config import AugmentConfig, TrainConfig
    from ssel.domain import Domain
    from ssel.errors import InputError, NonFiniteLossError
    from ssel.hardware import Hardware
    from ssel.loop import Fit, fit
    from ssel.method import LookAhead, Method, Penalty
    from ssel.recipe import Recipe

__all__ = [
    "AugmentConfig",
    "Classifier",
    "Domain",
    "Fit",
    "Hardware",
    "InputError",
    "LookAhead",
    "Method",
    "NonFiniteLossError",
    "Penalty",
    "Recipe",
    "TrainConfig",
    "fit",
    "load",
]


def __getattr__(name: str) -> Any:
    # On demand, so that decoding images or reading a config does not pay seconds for PyTorch.
    if name in __all__:
        for module_name in (
            "errors",
            "config",
            "hardware",
            "domain",
            "method",
            "recipe",
            "loop",
            "classifier",
        ):
            module = import_module(f"ssel.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'ssel' has no attribute {name!r}")
