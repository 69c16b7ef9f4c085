"""An encoder's stem and four stages, found through timm's `feature_info`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Visit = Callable[[int, Tensor], Tensor]  # a stage and its map [B, D, H, W], to the map that goes on

STAGES = 4


def stage_names(backbone: Any) -> dict[int, str]:
    """Stage 0 is the stem, if the encoder has one. The blocks of a ViT count in quarters."""
    listed = getattr(backbone, "feature_info", None) or []
    infos = [own for own in getattr(listed, "info", listed) if own["module"]]
    names = [own["module"] for own in infos]
    if len(infos) > 1 and len({own["reduction"] for own in infos}) == 1:
        quarters = {-(-len(names) * stage // STAGES) - 1: None for stage in range(1, STAGES + 1)}
        stem = {0: "patch_embed"} if hasattr(backbone, "patch_embed") else {}
        return stem | {stage: names[block] for stage, block in enumerate(quarters, 1)}
    return dict(enumerate(names[-STAGES - 1 :], int(len(names) <= STAGES)))


@contextmanager
def visiting(backbone: nn.Module, names: Mapping[int, str], visit: Visit) -> Iterator[None]:
    with ExitStack() as hooks:
        for stage, name in names.items():
            # The stem comes before the class token is added.
            prefix = getattr(backbone, "num_prefix_tokens", 0) if stage else 0
            module = backbone.get_submodule(name)
            is_last = any(getattr(own, "output_fmt", None) == "NHWC" for own in (backbone, module))
            hook = partial(_as_map, partial(visit, stage), prefix, is_last)
            hooks.enter_context(module.register_forward_hook(hook))
        yield


def _as_map(
    visit: Callable[[Tensor], Tensor],
    prefix: int,
    channels_are_last: bool,
    _: nn.Module,
    __: Any,
    output: Tensor,
) -> Tensor:
    if output.ndim == 3:
        maps = output[:, prefix:].mT.unsqueeze(3)
        changed = visit(maps)
        return output if changed is maps else torch.cat([output[:, :prefix], changed.squeeze(3).mT], dim=1)
    return visit(output.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) if channels_are_last else visit(output)
