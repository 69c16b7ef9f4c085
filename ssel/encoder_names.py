"""What an encoder's name means. Nothing here downloads."""

import re
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from ssel.errors import InputError, unknown

SMALL_CNN = "small_cnn"

# timm's default weights for these names come from a newer recipe than the paper's.
PAPER_WEIGHTS = {"resnet18": "resnet18.tv_in1k", "resnet50": "resnet50.tv_in1k"}


def import_timm() -> ModuleType:
    """Left alone, timm imports wandb for its own training script, which takes a second in every worker."""
    if "timm" in sys.modules or "wandb" in sys.modules:
        return import_module("timm")
    sys.modules["wandb"] = None  # type: ignore[assignment]
    try:
        return import_module("timm")
    finally:
        del sys.modules["wandb"]


@cache
def resolve_encoder(name: str, pretrained: bool) -> tuple[str, int]:
    """The full name, which fixes the weights, and the encoder's own image size."""
    if name == SMALL_CNN:
        return name, 32
    check_spelling(name)
    name = _timm_name(name)
    timm = import_timm()
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise unknown("encoder", name, [SMALL_CNN, *timm.list_models()])
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        raise unknown("encoder", name, timm.list_pretrained(f"{architecture}.*")) from None
    if pretrained and not (config and config.has_weights):
        raise InputError(f"timm has no weights for {name}. Set pretrained: false to train it from scratch.")
    if config and config.tag and not tag:
        name = f"{architecture}.{config.tag}"
    return name, config.input_size[-1] if config else 224


def _timm_name(name: str) -> str:
    name = name.removeprefix("timm/")
    return PAPER_WEIGHTS.get(name, name)


def check_spelling(name: str) -> None:
    if name != SMALL_CNN and ":" not in name and "timm" not in sys.modules:
        refuse_misspelling(_timm_name(name))


def refuse_misspelling(name: str) -> None:
    """Importing timm takes seconds, and searching its source for the name takes a moment."""
    source, (architecture, _, tag) = _timm_source(), name.partition(".")
    is_defined = any(written in source for written in (f"def {architecture}(", f"'{architecture}'"))
    if not is_defined or (tag and not any(f".{tag}{quote}" in source for quote in "'\"")):
        pattern = r"""['"](\w+\.[\w.-]+)['"]\s*:""" if "." in name else r"@register_model\s+def (\w+)"
        raise unknown("encoder", name, [SMALL_CNN, *re.findall(pattern, source)])


@cache
def _timm_source() -> str:
    package = find_spec("timm")
    assert package and package.origin
    return "".join(path.read_text("utf-8") for path in Path(package.origin).parent.glob("models/*.py"))
