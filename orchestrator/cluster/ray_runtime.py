"""Joins the Ray that the user asked for, or starts a private one that ends with the command."""

import json
import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from orchestrator.cluster import reaper
from orchestrator.cluster.lean_start import HeadStart, lean_start
from ssel.errors import InputError

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets it for a submitted job's driver
OBJECT_STORE_BYTES = 2**30  # only shards on their way to the node's store pass through it

DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}
LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps every port on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # or a head reports that reporting is off
}
# With no dashboard to read them, Ray's statistics only take CPU time from the trials.
NO_STATISTICS = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
}


def in_job() -> bool:
    return JOB_VARIABLE in os.environ


def in_uploaded_job() -> bool:
    return bool((json.loads(os.environ.get(JOB_VARIABLE, "{}")).get("runtime_env") or {}).get("working_dir"))


@contextmanager
def connected(address: str | None, head_start: HeadStart | None = None) -> Iterator[None]:
    """RAY_ADDRESS alone joins nothing: people export it for `ray job submit`."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, DRIVER_ENVIRONMENT))
        stack.enter_context(_quiet())
        import ray

        if not ray.is_initialized():
            if address or in_job():
                _join(address or "auto")
                stack.callback(ray.shutdown)
            else:
                stack.enter_context(_embedded(head_start or HeadStart()))
        yield


def _init(address: str, **options: Any) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    ray.init(address, log_to_driver=False, configure_logging=False, **options)
    # Ray's own handler would dump a native stack and skip the clean-up.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise InputError(
            f"--address takes a head's host:port or auto, not {address}. Or use `ray job submit`."
        )
    try:
        _init(address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join Ray at {address}: {error}") from error


@contextmanager
def _embedded(head_start: HeadStart) -> Iterator[None]:
    import ray
    import torch
    from ray._private import ray_constants
    from ray._private.utils import get_num_cpus
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Ray sees a container's quota, but not the cores that Slurm or taskset allow.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    cpus = min(int(get_num_cpus(override_docker_cpu_warning=True)), allowed or 1)
    # Ray would also count cards that this PyTorch or this driver cannot use.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # An early import could fix which GPUs a worker sees before Ray has chosen them.
    head_start = replace(head_start, workers=0 if gpus else min(head_start.workers, cpus))
    with (
        # Not under TMPDIR, which may be too long for the path of a socket.
        tempfile.TemporaryDirectory(prefix="ssel-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        patch.dict(
            os.environ, LOOPBACK_ENVIRONMENT | NO_STATISTICS | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        ),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment at import
    ):
        os.environ.pop("RAY_ADDRESS", None)
        AuthenticationTokenLoader.instance().reset_cache()
        script = [sys.executable, "-P", reaper.__file__, folder]
        reaping = subprocess.Popen(script, stdin=subprocess.PIPE, start_new_session=True)
        try:
            with lean_start(Path(folder), head_start), patch.dict(os.environ, reaper.marks(folder)):
                _init(
                    "local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    _temp_dir=folder,
                )
            yield
        finally:
            ray.shutdown()
            reaper.reap(folder)
            reaping.kill()
            reaping.communicate()
            AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _quiet() -> Iterator[None]:
    """Failures reach the user through the records. Ray's libraries reset their own loggers at import."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            yield
    finally:
        logging.disable(before)
