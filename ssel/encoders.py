"""Any timm model, or the built-in small CNN, behind one output type."""

import copy
import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from itertools import pairwise
from os import fspath
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ssel.encoder_names import SMALL_CNN, import_timm
from ssel.errors import InputError
from ssel.hardware import Hardware
from ssel.plugins import Plugin
from ssel.stages import Visit, stage_names, visiting

SMALL_CNN_VERSION = 1


class Encoded(NamedTuple):
    feature_map: Tensor  # [B, D, H, W]; patch tokens are [B, D, T, 1]
    features: Tensor  # [B, F], pooled as the backbone's own classifier would have them

    def change(self, both: Callable[[Tensor], Tensor]) -> "Encoded":
        return Encoded(both(self.feature_map), both(self.features))


class SmallCNN(nn.Module):
    """Four convolutions for images of about 32 px, with the part of timm's surface that `Encoder` uses."""

    def __init__(self) -> None:
        super().__init__()
        self.pretrained_cfg = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
        self.feature_info = [
            {"module": f"blocks.{2 + 3 * stage}", "reduction": 2**stage} for stage in range(4)
        ]
        self.blocks = nn.Sequential()
        for (inputs, outputs), stride in zip(pairwise([3, 16, 32, 64, 64]), [1, 2, 2, 2], strict=True):
            convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
            self.blocks.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])

    def forward_features(self, images: Tensor) -> Tensor:
        return self.blocks(images)

    def forward_head(self, feature_map: Tensor, pre_logits: bool) -> Tensor:
        return feature_map.mean(dim=(2, 3))


class OwnBackbone(nn.Module):
    """Gives timm's surface to a module from images in [0, 1] to features [B, F] or a map [B, D, H, W]."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.pretrained_cfg = module, {"mean": (0.0,), "std": (1.0,)}

    def forward_features(self, images: Tensor) -> Tensor:
        return self.module(images)

    def forward_head(self, output: Tensor, pre_logits: bool) -> Tensor:
        return output if output.ndim == 2 else output.mean(dim=(2, 3) if output.ndim == 4 else 1)


class Encoder(nn.Module):
    """Images in [0, 1] to a feature map and pooled features."""

    scale: Tensor
    shift: Tensor

    def __init__(self, backbone: Any, image_size: int) -> None:
        super().__init__()
        self.backbone = backbone
        mean, std = (torch.tensor(backbone.pretrained_cfg[key]).view(1, -1, 1, 1) for key in ("mean", "std"))
        self.register_buffer("scale", 1 / std)
        self.register_buffer("shift", -mean / std)
        self.memory_format = torch.contiguous_format
        with torch.no_grad():
            sample = self.eval()(torch.zeros(1, 3, image_size, image_size))
        self.map_width, self.feature_width = sample.feature_map.shape[1], sample.features.shape[1]
        self.stage_names, self.image_size = stage_names(backbone), image_size

    def visiting(self, visit: Visit) -> AbstractContextManager[None]:
        return visiting(self.backbone, self.stage_names, visit)

    @torch.no_grad()
    def stage_widths(self) -> dict[int, int]:
        maps: dict[int, Tensor] = {}
        with self.visiting(maps.setdefault):
            self.eval()(self.scale.new_zeros(1, 3, self.image_size, self.image_size))
        return {stage: own.shape[1] for stage, own in maps.items()}

    def forward(self, images: Tensor) -> Encoded:
        images = torch.addcmul(self.shift.to(images.dtype), images, self.scale.to(images.dtype))
        output = self.backbone.forward_features(images.contiguous(memory_format=self.memory_format))
        return Encoded(self._as_map(output), self.backbone.forward_head(output, pre_logits=True))

    def _as_map(self, output: Tensor) -> Tensor:
        if output.ndim == 2:
            return output[:, :, None, None]
        if output.ndim == 3:
            return output[:, getattr(self.backbone, "num_prefix_tokens", 0) :].mT.unsqueeze(3)
        channels_are_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return output.permute(0, 3, 1, 2) if channels_are_last else output


class HashablePath(Protocol):
    def __fspath__(self) -> str: ...

    def __hash__(self) -> int: ...


class EncoderChoice(NamedTuple):
    name: str  # in full
    pretrained: bool
    image_size: int
    weights_file: str | HashablePath | None = None  # in place of the hub's
    plugin: Plugin | None = None  # the user's own function that builds it


def build_encoder(choice: EncoderChoice, hardware: Hardware) -> Encoder:
    """A new encoder. Weights that are not pretrained come from PyTorch's global generator."""
    is_cached = choice.pretrained and not choice.plugin
    encoder = copy.deepcopy(_pretrained(choice, _file_version(choice))) if is_cached else _create(choice)
    encoder.memory_format = hardware.memory_format
    return hardware.place(encoder)


def weights_identity(choice: EncoderChoice) -> str:
    """Identifies the weights that training starts from, and shows that the encoder runs at this size."""
    return _weights_identity(choice, _file_version(choice))


def _file_version(choice: EncoderChoice) -> int:
    """Keys the caches, since a notebook may rewrite the file between two runs."""
    if choice.weights_file and not Path(choice.weights_file).is_file():
        raise InputError(f"encoder_weights must be a file, but there is no file {choice.weights_file}.")
    return Path(choice.weights_file).stat().st_ctime_ns if choice.weights_file else 0


@cache
def _weights_identity(choice: EncoderChoice, file_version: int) -> str:
    if choice.name == SMALL_CNN:
        return f"random-{SMALL_CNN_VERSION}"
    if choice.plugin:
        return _own_identity(choice)
    if not choice.pretrained:
        _create(choice)
        return "random"
    digest = hashlib.sha256()
    for key, tensor in sorted(_pretrained(choice, file_version).backbone.state_dict().items()):
        # Resampled to the image size, with rounding that differs between machines.
        if "pos_embed" not in key:
            digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()


@lru_cache(maxsize=2)
def _pretrained(choice: EncoderChoice, file_version: int) -> Encoder:
    # Only the first trial of a process gets here, so it must draw nothing that later ones would not.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = _create(choice)
        if choice.weights_file:
            _require_fit(choice, encoder.backbone, _create(choice).backbone)
        return encoder


def _require_fit(choice: EncoderChoice, loaded: nn.Module, loaded_again: nn.Module) -> None:
    """timm passes over missing and surplus weights. A missing one is drawn anew at each load."""
    own, again = loaded.state_dict(), loaded_again.state_dict()
    problem = next((f"lacks {key}" for key in own if not torch.equal(own[key], again[key])), None)
    stored = import_timm().models.load_state_dict(fspath(choice.weights_file or ""))
    # A deeper model has more blocks under the same names; its classifier has a name of its own.
    stages = {key.partition(".")[0] for key in own}
    surplus = [
        key for key in stored.keys() - own if re.match(r"\w+\.\d", key) and key.partition(".")[0] in stages
    ]
    if problem is None and own.keys() <= stored.keys() and surplus:
        problem = f"also holds {min(surplus)}"
    if problem:
        raise InputError(f"{choice.weights_file} does not fit encoder {choice.name}: it {problem}.")


def _create(choice: EncoderChoice) -> Encoder:
    name, pretrained, image_size, weights_file, plugin = choice
    if plugin:
        return _create_own(plugin, image_size)
    if name == SMALL_CNN:
        return Encoder(SmallCNN(), image_size)
    timm = import_timm()
    config = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {"img_size": image_size} if config and config.fixed_input_size else {}
    if weights_file:
        options["pretrained_cfg_overlay"] = {"file": fspath(weights_file), "custom_load": False}
    try:
        return Encoder(timm.create_model(name, pretrained=pretrained, num_classes=0, **options), image_size)
    except Exception as error:  # timm, the hub client and PyTorch each raise their own kinds
        source = f" from {weights_file}" if weights_file else ""
        raise InputError(
            f"Cannot build encoder {name}{source} for images of {image_size} px: {error!s:.400}"
        ) from error


def _create_own(plugin: Plugin, image_size: int) -> Encoder:
    try:
        module = plugin.loaded()
        return Encoder(module if hasattr(module, "forward_head") else OwnBackbone(module), image_size)
    except Exception as error:  # the user's code
        raise InputError(
            f"Cannot build encoder {plugin.path} for images of {image_size} px: {error}"
        ) from error


def _loaded_weights(choice: EncoderChoice) -> dict[str, Tensor | None]:
    """None for one that the seed changes."""
    with torch.random.fork_rng(devices=[]):
        first, second = (
            _create(choice).state_dict() for _ in map(torch.default_generator.manual_seed, (0, 1))
        )
    return {
        key: tensor if torch.equal(tensor, second[key]) else None for key, tensor in sorted(first.items())
    }


def _own_identity(choice: EncoderChoice) -> str:
    digest = hashlib.sha256(choice.plugin.source.encode() if choice.plugin else b"")
    for tensor in _loaded_weights(choice).values():
        if tensor is not None:
            digest.update(tensor.float().contiguous().numpy().data)
    return digest.hexdigest()


@cache
def loads_weights(choice: EncoderChoice) -> bool:
    return all(tensor is not None for tensor in _loaded_weights(choice).values())


@cache
def has_stages(choice: EncoderChoice) -> bool:
    encoder = _unloaded(choice)
    try:
        return len(encoder.stage_widths()) > 1
    except AttributeError:  # its stages pass on several tensors, or are not where timm says
        return False


@cache
@torch.no_grad()
def takes_size(choice: EncoderChoice, size: int) -> bool:
    try:
        _unloaded(choice)(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError):
        return False
    return True


def _unloaded(choice: EncoderChoice) -> Encoder:
    """Downloads nothing."""
    with torch.random.fork_rng(devices=[]):
        return _create(choice._replace(pretrained=False, weights_file=None))
