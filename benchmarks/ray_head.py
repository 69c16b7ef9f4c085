"""A real `ray start --head` on loopback, for the benchmarks and tests that submit jobs."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from orchestrator.cluster import reaper
from orchestrator.cluster.lean_start import private_home
from orchestrator.cluster.ray_runtime import LOOPBACK_ENVIRONMENT, NO_STATISTICS

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
START_TIMEOUT_S = 120
STORE_BYTES = 2**29


@dataclass(frozen=True)
class Head:
    address: str
    dashboard: str
    environment: dict[str, str]  # for clients: it holds the token
    folder: str

    def job_command(self, *arguments: object, upload: bool = True) -> list[str]:
        submit = [BIN / "ray", "job", "submit", "--address", self.dashboard]
        uploaded = ["--working-dir", CHECKOUT] if upload else []
        return [str(part) for part in (*submit, *uploaded, "--", "python", "jobs/full_grid.py", *arguments)]

    def processes(self) -> list[psutil.Process]:
        """Of all its nodes."""
        return reaper.marked(self.folder)


def _autoscaling(
    folder: str, port: int, worker: Mapping[str, int], most: int, idle_s: float
) -> tuple[dict[str, Any], dict[str, str]]:
    """Options and variables for Ray's autoscaler. Its fake provider starts each node as a local process."""
    from ray.autoscaler._private.fake_multi_node import node_provider

    head_id = node_provider.FAKE_HEAD_NODE_ID
    switches = (
        "use_node_id_as_ip",
        "disable_node_updaters",
        "disable_launch_config_check",
        "launch_multiple",
    )
    provider = {
        "type": "external",
        "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
        "head_node_id": head_id,
        "gcs_address": f"127.0.0.1:{port}",
    }
    config = {
        "cluster_name": "fake",
        "max_workers": most,
        "upscaling_speed": most,
        "idle_timeout_minutes": idle_s / 60,
        "provider": provider | dict.fromkeys(switches, True),
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {
                "resources": {**worker, "object_store_memory": STORE_BYTES},
                "node_config": {},
                "min_workers": 0,
                "max_workers": most,
            },
        },
    }
    stages = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    (file := Path(folder, "autoscaling.yaml")).write_text(
        json.dumps(config | {f"{own}_commands": [] for own in stages})
    )
    variables = dict.fromkeys(
        ["RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"], "1"
    )
    variables |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head_id)
    return {"num-cpus": 0, "autoscaling-config": file}, variables | NO_STATISTICS


@contextmanager
def ray_head(worker: Mapping[str, int] | None = None, most: int = 2, idle_s: float = 10) -> Iterator[Head]:
    """With `worker`, the head has no CPU and launches up to `most` nodes with those resources."""
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        port, dashboard, agent = (server.getsockname()[1] for server in servers)
    # The head's home is private, but jobs should find the user's caches.
    shared = {"XDG_CACHE_HOME": str(Path.home() / ".cache")} | os.environ | LOOPBACK_ENVIRONMENT
    shared |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory(prefix="head-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        options, variables = _autoscaling(folder, port, worker, most, idle_s) if worker else ({}, {})
        options |= {"port": port, "dashboard-port": dashboard, "dashboard-agent-listen-port": agent}
        options |= {"temp-dir": folder, "object-store-memory": STORE_BYTES}
        variables |= {**private_home(Path(folder)), **reaper.marks(folder), "PYTHONUNBUFFERED": "1"}
        command = [
            str(BIN / "ray"),
            "start",
            "--head",
            "--block",
            *(f"--{key}={own}" for key, own in options.items()),
        ]
        with (log := Path(folder, "head.log")).open("w") as output:
            head = subprocess.Popen(
                command, cwd=CHECKOUT, env=shared | variables, stdout=output, stderr=output
            )
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while "Ray runtime started" not in log.read_text():
                if head.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield Head(f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}", shared, folder)
        finally:
            reaper.reap(folder)
            head.wait()
