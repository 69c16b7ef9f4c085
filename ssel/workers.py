"""Collectives over the data-parallel workers. On one process each is the identity."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def wait_for_all() -> None:
    if count() > 1:
        dist.barrier()


def gather(value: Any) -> list[Any]:
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def share(total: int) -> slice:
    """This worker's part of `total` items. The parts cover each item once."""
    return slice(total * rank() // count(), total * (rank() + 1) // count())


def mean(value: Tensor) -> Tensor:
    """The detached mean over workers."""
    return mean_each([value.detach()])[0]


def mean_each(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Every tensor's mean over workers, from one all-reduce."""
    if count() == 1 or not tensors:
        return tensors
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
    dist.all_reduce(flat)
    parts = flat.div_(count()).split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


@torch.no_grad()
def average_in_place(tensors: Iterable[Tensor]) -> None:
    if count() > 1:
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        for tensor, average in zip(floats, mean_each(floats), strict=True):
            tensor.copy_(average)


@torch.no_grad()
def broadcast_in_place(tensors: Iterable[Tensor]) -> None:
    if count() > 1:
        for tensor in tensors:
            first = tensor.contiguous()
            dist.broadcast(first, src=0)
            tensor.copy_(first)


def by_domain(values: Tensor, domains: int) -> Tensor:
    """This worker's [B, ...] to everyone's [domains, n, ...], in the order of one worker. Gradients pass."""
    own = values.unflatten(0, (domains, -1))
    return own if count() == 1 else _Gather.apply(own)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        rows = own.shape[1]
        return join(own.transpose(0, 1), rank() * rows, count() * rows).transpose(0, 1).contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumAndShare.apply(gradient)


class _SumAndShare(torch.autograd.Function):
    """`_Gather`'s derivative, and the reverse, so that second-order methods work."""

    @staticmethod
    def forward(context: Any, gradient: Tensor) -> Tensor:
        # Each worker has the whole term, so this sum undoes the later mean over workers.
        dist.all_reduce(gradient := gradient.clone(memory_format=torch.contiguous_format))
        return gradient[:, share(gradient.shape[1])]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Gather.apply(gradient)


def join(own: Tensor, start: int, total: int) -> Tensor:
    """All `total` rows, of which this worker holds those from `start` on."""
    if count() == 1:
        return own
    joined = own.new_zeros(total, *own.shape[1:])
    joined[start : start + len(own)] = own
    dist.all_reduce(joined)
    return joined
