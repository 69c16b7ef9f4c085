"""Replays a step's passes as one CUDA graph, since launching each kernel starves a fast card."""

import warnings
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ssel.batch import Batch

Result = TypeVar("Result")


class Replay(Generic[Result]):
    """Each call overwrites the tensors that the last one returned."""

    def __init__(self) -> None:
        self.calls, self.can_record, self.shape = 0, True, torch.Size()
        self.recorded: tuple[torch.cuda.CUDAGraph, list[Tensor], Result] | None = None

    def __call__(self, work: Callable[[Batch], Result], batch: Batch) -> Result:
        if batch.inputs.shape != self.shape:
            self.calls, self.recorded, self.shape = 0, None, batch.inputs.shape
        self.calls += 1
        # The first call lets libraries choose their kernels.
        if self.calls == 1 or not self.can_record:
            return work(batch)
        if self.calls == 2:
            return self._rehearse(work, batch)
        if not self.recorded:
            graph, fixed = torch.cuda.CUDAGraph(), tree_map_only(Tensor, Tensor.clone, batch)
            # Another thread may be reading the next batch.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.recorded = graph, _tensors(fixed), work(fixed)
        graph, inputs, result = self.recorded
        for recorded, new in zip(inputs, _tensors(batch), strict=True):
            recorded.copy_(new)
        graph.replay()
        return result

    def _rehearse(self, work: Callable[[Batch], Result], batch: Batch) -> Result:
        """An encoder that reads a value on the host cannot be recorded."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode(max(mode, 1))
            try:
                result = work(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self.can_record = not any("called a synchronizing" in str(own.message) for own in caught)
        return result


def _tensors(batch: Batch) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]
