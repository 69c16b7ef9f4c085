"""Ray Train runs legs on several workers."""

import os
import pickle
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray import cloudpickle
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _TorchBackend
from ray.train.v2.api.exceptions import WorkerGroupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.training.leg import Leg, WorkerLostError, run_leg
from orchestrator.training.mailbox import Mailbox
from orchestrator.training.placement import Placement

# Train's controller otherwise notices a failure or the end up to 2 s late.
TRAIN_ENVIRONMENT = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"}
# Train runs its loop in a thread, and glibc keeps freed memory only in the main thread's arena.
CPU_WORKER_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
POLL_S = 0.2


class Team:
    """One Train run whose workers take leg after leg, because starting one takes longer than many legs."""

    def __init__(self, placement: Placement, scratch: Path) -> None:
        os.environ.update(TRAIN_ENVIRONMENT)
        on_gpu = placement.gpus > 0
        on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.mailbox: Any = (
            ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote(placement.workers)
        )
        trainer = TorchTrainer(
            _serve,
            train_loop_config={"mailbox": self.mailbox},
            torch_config=(_LoopbackConfig if on_loopback else TorchConfig)(
                backend="nccl" if placement.uses_cuda else "gloo"
            ),
            scaling_config=ScalingConfig(
                num_workers=placement.workers, use_gpu=on_gpu, resources_per_worker={"CPU": placement.threads}
            ),
            run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees the class of Train V1
                name=uuid.uuid4().hex,  # under a name that it has seen, Train would resume that run
                storage_path=str(scratch),
                worker_runtime_env={} if on_gpu else {"env_vars": CPU_WORKER_ENVIRONMENT},
            ),
        )
        self.training = ThreadPoolExecutor(1).submit(trainer.fit)

    @property
    def is_alive(self) -> bool:
        return not self.training.done()

    def run(self, leg: Leg) -> None:
        # As bytes, so that the mailbox need not import PyTorch.
        answered = self.mailbox.deliver.remote(cloudpickle.dumps(leg))
        while not ray.wait([answered], timeout=POLL_S)[0]:
            if not self.is_alive:
                self._raise_failure()
        ray.get(answered)

    def close(self) -> None:
        """A Train run that is killed instead can leave its CPUs and GPUs reserved."""
        if self.is_alive:
            self.mailbox.deliver.remote(None)
            self.training.exception()
        ray.kill(self.mailbox)

    def _raise_failure(self) -> None:
        error = self.training.exception()
        failures = list(error.worker_failures.values()) if isinstance(error, WorkerGroupError) else []
        own = [failure for failure in failures if not _is_echo(failure)]
        if not own or any(hasattr(failure, "health_check_failure") for failure in failures):
            raise WorkerLostError(str(error)) from error
        raise own[0] from error


def _is_echo(failure: Exception) -> bool:
    """A worker whose partner has gone fails in its next collective, often before Train sees the cause."""
    return isinstance(failure, dist.DistError) or (
        isinstance(failure, RuntimeError) and "gloo" in str(failure).lower()
    )


def _serve(config: dict[str, Any]) -> None:
    mailbox, rank = config["mailbox"], dist.get_rank()
    while message := ray.get(mailbox.take.remote(rank)):
        run_leg(pickle.loads(message))
        mailbox.answer.remote(rank)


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
