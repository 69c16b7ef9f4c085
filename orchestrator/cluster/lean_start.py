"""Starts a private Ray with only what a grid needs, and uses the wait for imports."""

import os
import site
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

from ssel.encoder_names import import_timm

MOST_WARM_WORKERS = 8
UNUSED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")  # statistics, autoscaling, logs
PRESTART = "--num_prestart_python_workers="


@dataclass(frozen=True)
class HeadStart:
    workers: int = 0  # that trials will run in
    needs_timm: bool = False


def private_home(folder: Path) -> Mapping[str, str]:
    """A head asks three clouds' metadata addresses where it runs, unless its home holds this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def lean_start(folder: Path, head_start: HeadStart) -> Iterator[None]:
    """Around `ray.init`, which has no options for any of this."""
    from ray._private import services
    from ray._private.node import Node

    workers = min(head_start.workers, MOST_WARM_WORKERS)
    for number in range(workers):
        # Every optimizer imports dynamo at its first use.
        (folder / f"{number}.ticket").write_text(
            "orchestrator.training.leg_actor torch._dynamo" + " timm" * head_start.needs_timm
        )
    start_head, start_process, helper = (
        Node.start_head_processes,
        services.start_ray_process,
        ThreadPoolExecutor(1),
    )

    def start_head_privately(node: Node) -> None:
        # The head alone: workers need the user's caches.
        with patch.dict(os.environ, private_home(folder)):
            start_head(node)
        if head_start.needs_timm:
            helper.submit(import_timm)

    def start_with_no_cold_worker(command: list[str], *arguments: Any, **options: Any) -> Any:
        command = [f"{PRESTART}{workers}" if part.startswith(PRESTART) else part for part in command]
        return start_process(command, *arguments, **options)

    with (
        helper,
        patch.dict(
            os.environ,
            RAY_preload_python_modules="orchestrator.cluster.warm_up",
            RAY_enable_worker_prestart="1",
        ),
        patch.multiple(
            Node, start_head_processes=start_head_privately, **dict.fromkeys(UNUSED_SERVICES, Mock())
        ),
        patch.object(services, "start_ray_process", start_with_no_cold_worker),
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError),  # for a minimal agent
    ):
        yield
