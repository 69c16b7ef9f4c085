"""A network's outputs on a domain, with every image counted once however many workers share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ssel import workers
from ssel.batch import evaluation_batches
from ssel.domain import Domain
from ssel.hardware import Hardware
from ssel.metrics import LOWER_IS_BETTER, METRICS
from ssel.network import Network

# Images per domain. A trial's are in the order of their hashes, so this is a fair sample.
FEATURE_SAMPLE = 256


@dataclass(frozen=True)
class Evaluation:
    """On the host, in the domain's order."""

    labels: Tensor  # [n]
    logits: Tensor  # [n, C]
    head_logits: Tensor  # [n, N, C]
    features: Tensor  # [k, F]: of the first k images

    @property
    def accuracy(self) -> float:
        return int((self.logits.argmax(dim=1) == self.labels).sum()) / len(self.labels)

    def score(self, metric: str) -> float:
        """Higher is better."""
        if not self.logits.isfinite().all():
            return 0
        value = METRICS[metric](self.logits.numpy(), self.labels.numpy())
        return 1 - value if metric in LOWER_IS_BETTER else value

    def voted(self, vote: Sequence[float]) -> "Evaluation":
        return replace(self, logits=torch.tensor(vote, dtype=torch.float32) @ self.head_logits / sum(vote))

    @property
    def head_accuracies(self) -> list[float]:
        correct = (self.head_logits.argmax(dim=2) == self.labels[:, None]).sum(dim=0)
        return [count / len(self.labels) for count in correct.tolist()]


@torch.no_grad()
def evaluate(
    network: Network, domain: Domain, image_size: int, hardware: Hardware, feature_count: int = 0
) -> Evaluation:
    network.eval()
    share = workers.share(len(domain))
    own_count = share.stop - share.start
    # A worker with nothing to do still runs one image, to learn the shapes that it must contribute.
    own = domain.take(share if own_count else slice(1))
    logits, head_logits, features = [], [], []
    wanted = min(max(feature_count - share.start, 0), own_count)
    # More images repay the transform of Winograd's kernels, and a training step has left room for them.
    scale = 4 if hardware.uses_winograd else 1
    for inputs in evaluation_batches(own, image_size, hardware, scale):
        with hardware.autocast():
            encoded, prediction = network.answer(inputs)
        logits.append(prediction.logits)
        head_logits.append(prediction.head_logits)
        features.append(encoded.features[:wanted].to(torch.float32, copy=True))
        wanted -= len(features[-1])

    def joined(parts: list[Tensor], total: int) -> Tensor:
        return workers.join(torch.cat(parts)[:own_count], share.start, total).cpu()

    return Evaluation(
        torch.tensor(domain.labels),
        joined(logits, len(domain)),
        joined(head_logits, len(domain)),
        joined(features, min(feature_count, len(domain))),
    )
