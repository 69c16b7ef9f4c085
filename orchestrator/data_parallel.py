"""Ray Train runs a leg on several workers."""

import os
import sys
import tempfile
import uuid
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _TorchBackend
from ray.train.v2.api.exceptions import WorkerGroupError

from orchestrator.leg import Leg, WorkerLostError, run_leg

# Train's controller otherwise notices the end of a leg up to 2 s late.
TRAIN_ENVIRONMENT = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2"}


def run_leg_in_parallel(leg: Leg, workers: int, scratch: Path) -> None:
    os.environ.update(TRAIN_ENVIRONMENT)
    backend = "nccl" if leg.on_gpu else "gloo"
    on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
    trainer = TorchTrainer(
        _train,
        train_loop_config={"leg": leg},
        torch_config=(_LoopbackConfig if on_loopback else TorchConfig)(backend=backend),
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=leg.on_gpu, resources_per_worker={"CPU": leg.threads}
        ),
        # Under a name that it has seen, Train would resume that run instead of starting ours.
        run_config=RunConfig(name=uuid.uuid4().hex, storage_path=str(scratch)),
    )
    try:
        trainer.fit()
    except WorkerGroupError as error:
        failures = list(error.worker_failures.values())
        if any(hasattr(failure, "health_check_failure") for failure in failures):
            raise WorkerLostError(str(error)) from error
        raise failures[0] from error


def _train(config: dict[str, Leg]) -> None:
    run_leg(config["leg"])


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


class _LoopbackBackend(_TorchBackend):
    """Meets through a file, because PyTorch's TCP rendezvous listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self.meeting_place = tempfile.TemporaryDirectory(prefix="ssel-")
        worker_group.execute(_set_torch_distributed_env_vars)
        worker_group.execute(_join, Path(self.meeting_place.name, "store").as_uri(), backend_config)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        super().on_shutdown(worker_group, backend_config)
        self.meeting_place.cleanup()


def _join(url: str, config: TorchConfig) -> None:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(config.backend, url, timedelta(seconds=config.timeout_s), size, rank)
