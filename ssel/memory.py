"""How much memory a training process needs."""

import torch
from torch import Tensor

from ssel.hardware import Hardware
from ssel.network import Shapes
from ssel.recipe import Recipe

PROCESS_BYTES = 950 * 2**20  # Python with PyTorch, timm, Numba and Ray loaded
WEIGHT_COPIES = 7  # pretrained, live, best, momentum, two of the gradient, a loaded checkpoint
BACKWARD_ALLOWANCE = 2.25  # gradients of activations, and the allocator's holes, as measured in fp32


def method_size(recipe: Recipe) -> int:
    """Orders recipes of one encoder by what their methods add to it."""
    with torch.device("meta"):
        methods = [
            cls(config, Shapes(512, 512, 10, 3, 1, dict.fromkeys(range(5), 64)))
            for cls, config in recipe.method_configs()
        ]
        modules = [*methods, *filter(None, (method.predictor() for method in methods))]
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def kept_passes(recipe: Recipe) -> float:
    """A step's activations, in passes through the encoder."""
    passes = 1 + sum(own.cls.activations - 1 for own in recipe.methods) + recipe.adapts
    is_second_order = any(getattr(own, "second_order", False) for _, own in recipe.method_configs())
    return passes * (3 if is_second_order else 1)


def host_bytes(recipe: Recipe, images: int) -> int:
    """An upper estimate for a CPU step on `images`, from what autograd keeps of a real fp32 forward pass."""
    with torch.random.fork_rng(devices=[]):
        network = (model := recipe.build(10, 3, Hardware.detect("cpu", "fp32"))).network.train()
    # With its copy for a checkpoint, and that copy's bytes.
    state_bytes = 3 * sum(tensor.nbytes for tensor in model.method_state.state_dict().values())
    weights = {parameter.untyped_storage().data_ptr(): parameter.nbytes for parameter in network.parameters()}
    if recipe.train.freeze_encoder:
        return PROCESS_BYTES + 3 * sum(weights.values())
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, torch.as_tensor):
        network(torch.zeros(2, 3, recipe.image_size, recipe.image_size))
    per_image = sum(tensor.untyped_storage().nbytes() for at, tensor in kept.items() if at not in weights) / 2
    return int(
        PROCESS_BYTES
        + state_bytes
        + WEIGHT_COPIES * sum(weights.values())
        + BACKWARD_ALLOWANCE * per_image * images * kept_passes(recipe)
    )
