"""What the device at hand does fastest."""

import ctypes
import platform
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ssel.errors import unknown

Module = TypeVar("Module", bound=nn.Module)

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    compiles: bool = False  # the encoder, for training; a GPU also replays the step as a graph

    @classmethod
    def detect(
        cls, device: str | torch.device | None = None, precision: str = "auto", *, compiles: bool = False
    ) -> "Hardware":
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        if precision != "auto" and precision not in PRECISIONS:
            raise unknown("precision", precision, ["auto", *PRECISIONS])
        return cls(device, _fastest_precision(device) if precision == "auto" else precision, compiles)

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def uses_winograd(self) -> bool:
        return self.device.type == "cpu" and self.precision == "fp32"

    @property
    def memory_format(self) -> torch.memory_format:
        # On a GPU only the tensor cores gain from channels_last.
        return torch.contiguous_format if self.is_gpu and self.precision == "fp32" else torch.channels_last

    def autocast(self) -> torch.autocast:
        # The weight cache would go stale after an in-place update.
        kind = "cuda" if self.is_gpu else "cpu"
        return torch.autocast(kind, self.dtype, enabled=self.precision != "fp32", cache_enabled=False)

    def send(self, values: np.ndarray | Tensor) -> Tensor:
        """Copy to the device without making the host wait for it."""
        tensor = torch.as_tensor(values)
        if self.is_gpu and tensor.is_cpu:
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def place(self, module: Module) -> Module:
        return module.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def device_memory(self) -> tuple[int, int]:
        """The bytes that this process can still take, and the card's total. Zeros without a GPU."""
        if not self.is_gpu:
            return 0, 0
        free, total = torch.cuda.mem_get_info(self.device)
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return free + cached, total

    def make_current(self) -> None:
        """A new thread starts on GPU 0, which may be another worker's."""
        if self.is_gpu:
            torch.cuda.set_device(self.device)

    def tune_process(self) -> None:
        """Process-wide settings for many steps of one shape."""
        if self.is_gpu:
            torch.backends.cudnn.benchmark = True
        else:
            _keep_freed_memory()

    def describe(self) -> dict[str, str | int]:
        name = torch.cuda.get_device_name(self.device) if self.is_gpu else f"cpu ({platform.machine()})"
        return {"device": name, "precision": self.precision, "threads": torch.get_num_threads()}


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    # Without these instructions bf16 is emulated, and slower than fp32.
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from unmapping each activation, only to fault its pages in again one step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
