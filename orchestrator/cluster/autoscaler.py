"""What a cluster's autoscaler may launch. Ray does not tell, so this reads what the autoscaler reads."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import yaml

HEAD = "node:__internal_head__"


@cache
def autoscaling_config(logs_folder: str) -> dict[str, Any] | None:
    """As a launcher file has it. `logs_folder` tells this cluster's processes from another's."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    if any(node["NodeID"] == here and HEAD in node["Resources"] for node in ray.nodes()):
        return _read_on_head(logs_folder)
    return ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(_read_on_head).remote(logs_folder))


def _read_on_head(logs_folder: str) -> dict[str, Any] | None:
    for process in psutil.process_iter(["cmdline"]):
        options = dict(part.partition("=")[::2] for part in process.info["cmdline"] or ())
        if options.get("--logs-dir") == logs_folder and (file := options.get("--autoscaling-config")):
            return yaml.safe_load(Path(file).expanduser().read_bytes())
    return _kuberay_config() if "RAY_CLUSTER_NAMESPACE" in os.environ else None


def _kuberay_config() -> dict[str, Any] | None:
    """The autoscaler is another container of the head's pod, so the head may read the same resource."""
    from ray.autoscaler._private.kuberay import node_provider
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    try:
        client = node_provider.KubernetesHttpApiClient(os.environ["RAY_CLUSTER_NAMESPACE"])
        cluster = client.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
    except OSError:  # without an autoscaler, the pod has no such right
        return None
    is_autoscaling = cluster["spec"].get("enableInTreeAutoscaling")
    return _derive_autoscaling_config_from_ray_cr(cluster) if is_autoscaling else None
