"""The nodes that a cluster has, may launch, or has lost."""

import time
from dataclasses import dataclass
from typing import Any

UNLIMITED_NODES = 1000
AUTOSCALER_REPORTS_WITHIN_S = 15


@dataclass(frozen=True)
class NodeKind:
    cpus: int
    gpus: int
    memory: float  # bytes; 0 if unknown, as for a node that is not launched yet
    count: int


def cluster_nodes() -> list[NodeKind]:
    """The nodes that the autoscaler may launch, or else those that exist."""
    # A job can reach a bare head before its autoscaler has said what it can launch.
    deadline = time.monotonic() + AUTOSCALER_REPORTS_WITHIN_S
    kinds = _kinds()
    while not any(kind.cpus for kind in kinds) and time.monotonic() < deadline:
        time.sleep(0.5)
        kinds = _kinds()
    return kinds


def _kinds() -> list[NodeKind]:
    import ray

    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    kinds = [(dict(g.resources), UNLIMITED_NODES if g.max_count < 0 else g.max_count) for g in groups]
    if not any(resources.get("CPU") and count for resources, count in kinds):
        kinds = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    return [
        NodeKind(int(r.get("CPU", 0)), int(r.get("GPU", 0)), r.get("memory", 0), n) for r, n in kinds if n
    ]


def node_count() -> int:
    return sum(kind.count for kind in cluster_nodes())


def lost_nodes() -> int:
    """Those that went away without the autoscaler finding them idle."""
    import ray
    from ray.core.generated.common_pb2 import NodeDeathInfo  # type: ignore[attr-defined]

    idle = NodeDeathInfo.AUTOSCALER_DRAIN_IDLE
    return sum(not node["Alive"] and node["DeathReason"] != idle for node in ray.nodes())


def on_this_node(at_once: int) -> dict[str, Any]:
    """Options for a Ray Data step. It asks for no CPU: a head may have none, and trials may hold them all."""
    import ray
    from ray.data import TaskPoolStrategy

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return {"num_cpus": 0, "label_selector": here, "compute": TaskPoolStrategy(at_once)}


def release_abandoned_reservations() -> None:
    """A Train run whose controller is killed keeps its CPUs and GPUs, unless Ray has a dashboard."""
    import ray
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData as Group  # type: ignore[attr-defined]
    from ray.util.placement_group import PlacementGroup

    job = ray.get_runtime_context().get_job_id()
    for group in map(
        Group.FromString, ray._private.state.state._connect_and_get_accessor().get_placement_group_table()
    ):
        is_ours = group.creator_job_id.hex() == job and not group.is_detached
        by_actor = not ray.ActorID(group.creator_actor_id).is_nil() if group.creator_actor_id else False
        if is_ours and by_actor and group.creator_actor_dead and group.state != Group.REMOVED:
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
