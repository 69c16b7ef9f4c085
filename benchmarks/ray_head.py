"""A real `ray start --head` on loopback, for the benchmarks and tests that submit jobs."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestrator.ray_runtime import LOOPBACK_ENVIRONMENT, private_home

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
START_TIMEOUT_S = 120


@dataclass(frozen=True)
class Head:
    address: str
    dashboard: str
    environment: dict[str, str]  # for clients: it holds the token

    def job_command(self, *arguments: object, upload: bool = True) -> list[str]:
        submit = [BIN / "ray", "job", "submit", "--address", self.dashboard]
        uploaded = ["--working-dir", CHECKOUT] if upload else []
        return [str(part) for part in (*submit, *uploaded, "--", "python", "jobs/full_grid.py", *arguments)]


@contextmanager
def ray_head() -> Iterator[Head]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        port, dashboard, agent = (server.getsockname()[1] for server in servers)
    # The head's home is private, but jobs should find the user's caches.
    shared = {"XDG_CACHE_HOME": str(Path.home() / ".cache")} | os.environ | LOOPBACK_ENVIRONMENT
    shared |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory(prefix="head-", dir="/tmp") as folder:
        log = Path(folder, "head.log")
        options = {
            "port": port,
            "dashboard-port": dashboard,
            "dashboard-agent-listen-port": agent,
            "temp-dir": folder,
        }
        with log.open("w") as output:
            head = subprocess.Popen(
                [
                    BIN / "ray",
                    "start",
                    "--head",
                    "--block",
                    *(f"--{key}={own}" for key, own in options.items()),
                ],
                cwd=CHECKOUT,
                env=shared | dict(private_home(Path(folder))) | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while "Ray runtime started" not in log.read_text():
                if head.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield Head(f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}", shared)
        finally:
            own = [psutil.Process(head.pid), *psutil.Process(head.pid).children(recursive=True)]
            for process in own:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()
