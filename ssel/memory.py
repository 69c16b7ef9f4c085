"""How much memory a training process needs."""

import torch
from torch import Tensor

from ssel.encoders import build_encoder
from ssel.hardware import Hardware
from ssel.recipe import Recipe

PROCESS_BYTES = 800 * 2**20  # Python with PyTorch, timm and Ray loaded
WEIGHT_COPIES = 7  # pretrained, live, best, momentum, two of the gradient, a loaded checkpoint
BACKWARD_ALLOWANCE = 1.5  # gradients of activations, and the allocator's holes


def host_bytes(recipe: Recipe, images: int) -> int:
    """An upper estimate for a CPU step on `images`, from what autograd keeps of a real fp32 forward pass."""
    encoder = build_encoder(*recipe.encoder_arguments, Hardware.detect("cpu", "fp32")).train()
    weights = {parameter.untyped_storage().data_ptr(): parameter.nbytes for parameter in encoder.parameters()}
    if recipe.train.freeze_encoder:
        return PROCESS_BYTES + 3 * sum(weights.values())
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, torch.as_tensor):
        encoder(torch.zeros(2, 3, recipe.image_size, recipe.image_size))
    per_image = sum(tensor.untyped_storage().nbytes() for at, tensor in kept.items() if at not in weights) / 2
    return int(
        PROCESS_BYTES + WEIGHT_COPIES * sum(weights.values()) + BACKWARD_ALLOWANCE * per_image * images
    )
