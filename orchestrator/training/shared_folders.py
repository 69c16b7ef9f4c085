"""The Ray that a command works on: started only if there is work, and checked for what its nodes can see."""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from orchestrator.cluster import ray_runtime
from orchestrator.cluster.lean_start import HeadStart
from orchestrator.cluster.nodes import node_count, on_this_node
from orchestrator.console import say
from orchestrator.data.shards import Shard, write_shards
from orchestrator.storage import Location, Remote, location
from ssel.errors import InputError
from ssel.files import write_whole

LAUNCH_MINUTES = 30


class Cluster(ExitStack):
    def __init__(self, address: str | None, shared: Mapping[str, Location]) -> None:
        """`shared` has the folders that every node must reach, by the name of their setting."""
        super().__init__()
        self.address, self.unchecked, self.is_connected = address, dict(shared), False

    def connect(self, head_start: HeadStart | None = None) -> None:
        if not self.is_connected:
            self.enter_context(ray_runtime.connected(self.address, head_start))
            self.is_connected = True

    def require_shared(self, files: Mapping[str, Location] | None = None) -> None:
        """A folder of the same name on another node is not the same folder, so a mark is left in each."""
        self.connect()
        folders, self.unchecked = self.unchecked, {}
        if node_count() == 1:
            return
        with ExitStack() as marks:
            signs = dict(files or {})
            for key, folder in folders.items():
                signs[key] = folder / f".seen-{uuid.uuid4().hex}"
                write_whole(signs[key], b"")
                marks.callback(signs[key].unlink, missing_ok=True)
            for key, problem in zip(signs, _problems(list(signs.values())), strict=True):
                if problem:
                    given = folders.get(key, signs[key])
                    advice = f"Put {key} on s3:// or gs://, or on a disk that every node mounts at that path."
                    advice = "Give the worker nodes access to it." if isinstance(given, Remote) else advice
                    raise InputError(f"A worker node cannot see {given} ({problem}). {advice}")

    def decode(self, shards: Sequence[Shard]) -> None:
        """Images that only this node can see are decoded here."""
        self.require_shared()
        samples = [location(next(iter(shard.files.values()))) for shard in (shards[0], shards[-1])]
        is_private = node_count() > 1 and any(_problems(samples))
        write_shards(shards, on_this_node(os.cpu_count() or 1) if is_private else {})


def _problems(paths: list[Location]) -> list[str]:
    """For each path, why some other node does not find it."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not paths:
        return []
    here = ray.get_runtime_context().get_node_id()
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    look: Any = ray.remote(_look)
    tasks = [
        look.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            paths
        )
        for node in others
    ]
    answers = []
    for task in tasks:
        with suppress(ray.exceptions.RayError):  # that node has gone since
            answers.append(ray.get(task))
    if not answers:
        say("Waiting for the cluster to launch a worker node.")
        task = look.options(num_cpus=1, max_retries=-1, label_selector={"ray.io/node-id": f"!{here}"}).remote(
            paths
        )
        if not ray.wait([task], timeout=60 * LAUNCH_MINUTES)[0]:
            raise OSError(
                f"The cluster launched no worker in {LAUNCH_MINUTES} minutes. `ray status` shows why."
            )
        answers = [ray.get(task)]
    return [max(problems) for problems in zip(*answers, strict=True)]


def _look(paths: list[Location]) -> list[str]:
    def problem(path: Location) -> str:
        try:
            if isinstance(path, Remote):
                path.check_bucket()
            return "" if path.exists() else "it is not there"
        except (OSError, InputError) as error:
            return str(error)

    return list(map(problem, paths))
