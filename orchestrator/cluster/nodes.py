"""The nodes that a cluster has, may launch, or has lost."""

from dataclasses import dataclass
from typing import Any

from orchestrator.cluster.autoscaler import autoscaling_config

MOST_NODES = 1000


@dataclass(frozen=True)
class NodeKind:
    cpus: int
    gpus: int
    memory: float  # bytes; 0 if unknown, as for a node that is not launched yet
    count: int


def cluster_nodes() -> list[NodeKind]:
    """The nodes that the autoscaler may launch, or else those that exist."""
    import ray

    config = autoscaling_config(ray._private.worker.global_worker.node.get_logs_dir_path())
    kinds = (
        launchable(config) if config else [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    )
    return [
        NodeKind(int(r.get("CPU", 0)), int(r.get("GPU", 0)), r.get("memory", 0), n) for r, n in kinds if n
    ]


def launchable(config: dict[str, Any]) -> list[tuple[dict[str, float], int]]:
    types = dict(config["available_node_types"])
    kinds = [(types.pop(config["head_node_type"])["resources"], 1)]
    # The types share one limit, and those with the most GPUs get it first.
    left = min(config.get("max_workers", MOST_NODES), MOST_NODES)
    for own in sorted(types.values(), key=lambda own: -own["resources"].get("GPU", 0)):
        kinds.append((own["resources"], count := min(own.get("max_workers", left), left)))
        left -= count
    return kinds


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
