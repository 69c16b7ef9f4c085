"""One SSEL trial as a plain PyTorch script that works the way DomainBed does.

ImageFolder, Pillow augmentation in loader workers, fp32, a loss read at every step, a process per trial.
It shares no code with `ssel`, so that it also checks the tuned path's accuracy. It evaluates less than
DomainBed: source validation once an epoch, and the held-out domain once.
"""

import argparse
import copy
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LOADER_WORKERS = max(1, min(8, CORES // 2))  # per domain; DomainBed's 8 would only crowd a small machine


class Ensemble(nn.Module):
    vote: Tensor

    def __init__(self, encoder: Any, heads: int, classes: int) -> None:
        super().__init__()
        self.encoder, width = encoder, encoder.num_features
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Linear(width, classes),
            )
            for _ in range(heads)
        )
        self.register_buffer("vote", torch.full((heads,), 1 / heads))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.encoder.forward_features(images)
        if maps.ndim == 3:
            maps = maps[:, self.encoder.num_prefix_tokens :].mT.unsqueeze(3)
        return torch.stack([head(maps) for head in self.heads])


def head_losses(head_logits: Tensor, labels: Tensor) -> Tensor:
    losses = []
    for number, logits in enumerate(head_logits):
        loss = nn.functional.cross_entropy(logits, labels, reduction="none")
        losses.append(((1 - torch.exp(-loss)) ** 2 * loss if number % 2 else loss).mean())
    return torch.stack(losses)


@torch.no_grad()
def accuracy(model: Ensemble, loader: DataLoader) -> float:
    model.eval()
    correct = total = 0
    for images, labels in loader:
        voted = torch.einsum("h,hbc->bc", model.vote, model(images.to(DEVICE)))
        correct += int((voted.argmax(dim=1).cpu() == labels).sum())
        total += len(labels)
    return correct / total


def split(labels: list[int]) -> tuple[list[int], list[int]]:
    order = torch.randperm(len(labels)).tolist()
    classes = [[index for index in order if labels[index] == label] for label in sorted(set(labels))]
    validation = [index for members in classes for index in members[: round(len(members) / 5)]]
    return sorted(set(order) - set(validation)), validation


def endless(data: Dataset, batch_size: int) -> Iterator[list[Tensor]]:
    sampler = RandomSampler(data, num_samples=10**12)  # type: ignore[arg-type]
    return iter(DataLoader(data, batch_size, sampler=sampler, num_workers=LOADER_WORKERS))


def train(options: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(options.seed)
    size = options.image_size
    sized: dict[str, Any] = {"img_size": size} if options.encoder.startswith("vit") else {}
    encoder: Any = timm.create_model(options.encoder, pretrained=not options.scratch, num_classes=0, **sized)
    finish = [transforms.ToTensor(), transforms.Normalize(*map(encoder.pretrained_cfg.get, ("mean", "std")))]
    plain = transforms.Compose([transforms.Resize((size, size)), *finish])
    jitter = [transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.3, 0.3, 0.3, 0.3)]
    crop = transforms.RandomResizedCrop(size, scale=(0.7, 1.0))
    augmented = transforms.Compose([crop, *jitter, transforms.RandomGrayscale(), *finish])

    streams, validation, training_images = [], [], 0
    for folder in sorted(options.data.iterdir()):
        if folder.is_dir() and folder.name != options.target:
            source = ImageFolder(folder, augmented)
            train_rows, validation_rows = split(source.targets)
            streams.append(endless(Subset(source, train_rows), options.batch_size))
            held_back = Subset(ImageFolder(folder, plain), validation_rows)
            validation.append(DataLoader(held_back, 64, num_workers=LOADER_WORKERS, persistent_workers=True))
            training_images += len(train_rows)
    step_images = options.batch_size * len(streams)
    steps = options.steps_per_epoch or math.ceil(training_images / step_images)

    model = Ensemble(encoder, options.heads, len(source.classes)).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), options.lr, 0.9, weight_decay=5e-4, nesterov=True)
    drops = [math.ceil(tenths * options.epochs * steps / 10) for tenths in (7, 9)]
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, drops)
    best, best_weights, rates = -1.0, {}, []
    for _ in range(options.epochs):
        model.train()
        started, sums = time.perf_counter(), torch.zeros(options.heads)
        for _ in range(steps):
            images, labels = (torch.cat(parts).to(DEVICE) for parts in zip(*map(next, streams), strict=True))
            losses = head_losses(model(images), labels)
            optimizer.zero_grad()
            (losses.detach() / losses.detach().sum() * losses).sum().backward()
            optimizer.step()
            schedule.step()
            sums += losses.detach().cpu()
        rates.append(steps * step_images / (time.perf_counter() - started))
        model.vote.copy_((1 - sums / sums.sum()) / (options.heads - 1))
        if not options.speed_only and (score := fmean(accuracy(model, own) for own in validation)) > best:
            best, best_weights = score, copy.deepcopy(model.state_dict())
    if options.speed_only:
        return {"images_per_s": rates}
    model.load_state_dict(best_weights)
    held_out = DataLoader(ImageFolder(options.data / options.target, plain), 64, num_workers=LOADER_WORKERS)
    return {"images_per_s": rates, "val_acc": best, "test_acc": accuracy(model, held_out)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="<domain>/<class>/<image>")
    parser.add_argument("target", help="the held-out domain")
    parser.add_argument("--encoder", default="resnet18.tv_in1k")
    parser.add_argument("--scratch", action="store_true", help="load no weights")
    parser.add_argument("--speed-only", action="store_true", help="evaluate nothing")
    parser.add_argument("--lr", type=float, default=1e-2)
    counts = {"heads": 2, "epochs": 30, "steps-per-epoch": 0, "batch-size": 32, "image-size": 224, "seed": 0}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    print(json.dumps(train(parser.parse_args())))
