"""The model that `predict` and `evaluate` are given, checked before PyTorch loads."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.storage import NodeCopy, as_file, user_location
from ssel.errors import InputError, require

if TYPE_CHECKING:
    from orchestrator.shipping.engine import Engine


@dataclass(frozen=True)
class ModelFile:
    name: str
    device: str | None
    precision: str
    trust_plugins: bool

    def __post_init__(self) -> None:
        if user_location("MODEL", self.name).is_dir():
            raise InputError(f"MODEL must be a file, but {self.name} is a folder. ssel export writes one.")
        self.path()
        device = self.device or "cpu"
        require(re.fullmatch(r"cpu|cuda(:\d+)?", device), "--device", device, "cpu, cuda or cuda:N")
        if self.is_onnx and (device != "cpu" or self.precision not in ("auto", "fp32")):
            raise InputError("An ONNX file runs in fp32 on the CPU here. For more, export to .safetensors.")

    @property
    def is_onnx(self) -> bool:
        return self.name.lower().endswith(".onnx")

    def path(self) -> Path | NodeCopy:
        return as_file("MODEL", user_location("MODEL", self.name))

    def start(self) -> "Engine":
        from orchestrator.shipping.engine import Engine

        return Engine(self)
