"""`ssel estimate`: the hours, disk and memory of a grid, from a few timed steps."""

import math
import time
from dataclasses import dataclass
from statistics import fmean

from rich.filesize import decimal

from orchestrator.cluster import ray_runtime
from orchestrator.cluster.nodes import node_count
from orchestrator.console import say
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.planning.plan import Plan, Workload, workload
from orchestrator.settings.reading import Overrides, Source, read_settings
from orchestrator.state.asha import planned_epochs
from orchestrator.storage import children
from orchestrator.training.placement import Placement, place_plan, worker_bytes
from ssel.domain import VALIDATION_SHARE
from ssel.evaluate import FEATURE_SAMPLE
from ssel.timing import Timing

BUDGET_S = 6.0  # of timed steps for each workload
CHECKPOINT_MODELS = 3  # weights, momentum and the best epoch's weights
OUTPUT_BYTES_PER_DOMAIN = FEATURE_SAMPLE * 512 * 4  # the sample of features, which outweighs the logits
WRITE_BYTES_PER_S = 150e6  # through a shard into the node's store


@dataclass
class Costs:
    seconds: float = 0
    cache_bytes: float = 0


def estimate_experiment(source: Source, overrides: Overrides, address: str | None, started: float) -> None:
    plan = make_plan(parse_experiment(read_settings(source, overrides)), need_data=True)
    for line in plan.describe():
        say(line)
    plan.fetch_weights()
    with ray_runtime.connected(address):
        from orchestrator.training.probe import share_gpus, time_workloads

        placement = place_plan(plan)
        # A run starts up as this command has, while its workers import the same on the same cores.
        start_up_s = 1.5 * (time.monotonic() - started)
        placement = share_gpus(plan, placement)
        say(str(placement))
        say("Timing a few steps of each method.")
        workers = min(placement.slots, plan.trainings) * placement.workers
        on_one_node = math.ceil(workers / node_count())
        timings = time_workloads(plan, plan.workloads(rank=0.5), placement, on_one_node, BUDGET_S)

    for own, timing in timings.items():
        name = f"{own.method} on {'frozen ' * own.is_frozen}{own.encoder.name} at {own.encoder.image_size} px"
        say(f"{name}: {own.images / timing.step_s:,.0f} training images/s for each trial")
    preparing = _preparation(plan, placement, timings)
    warm_up_s = max(timing.warm_up_s for timing in timings.values())
    seconds = start_up_s + warm_up_s + preparing.seconds + training_seconds(plan, placement.slots, timings)
    say(f"Time: {seconds / 3600:.2f} hours ({seconds:,.0f} s), with {preparing.seconds:,.0f} s for the data")
    out_bytes = _out_bytes(plan, placement, timings)
    say(f"Disk: {decimal(int(out_bytes))} in --out, {decimal(int(preparing.cache_bytes))} more in the caches")
    if placement.gpus:
        peak = max(timing.device_bytes for timing in timings.values())
        say(f"Memory: {decimal(peak)} of GPU memory for each worker, and the dataset if it fits")
    else:
        each = worker_bytes(plan)
        say(f"Memory: up to {decimal(each)} for each worker, {decimal(each * workers)} in all")


def training_seconds(plan: Plan, slots: int, timings: dict[Workload, Timing]) -> float:
    """Short legs fill all slots evenly. The survivors' long legs go in waves, the last perhaps half empty."""
    short_s, short_legs, long_legs = 0.0, 0, []
    for part, fold, row, _ in plan.brackets():
        epoch_s, end_s, leg_s = [], [], []
        validated = VALIDATION_SHARE * part.source_images(fold)
        for candidate in row.candidates:
            timing = timings[workload(candidate.recipe, part.source_count)]
            steps = part.epoch_steps(candidate.recipe, fold)
            evaluation_s = timing.evaluation_s / plan.experiment.grid.workers
            epoch_s.append(steps * timing.step_s + validated * evaluation_s + timing.epoch_s)
            end_s.append(part.size(fold.targets) * evaluation_s)
            leg_s.append(timing.leg_s)
        if inner := plan.inner_trainings(part):
            # Each trains on one source fewer, and scores all of that one after every epoch.
            left_out_s = part.source_images(fold) / inner * evaluation_s
            each_s = [
                epochs * (own * (inner - 1) / inner + left_out_s)
                for epochs, own in zip(row.epochs, epoch_s, strict=True)
            ]
            long_legs += [*each_s * inner, fmean(row.epochs) * fmean(epoch_s) + fmean(end_s)]
            continue
        last_rung = row.rungs[-1].epoch if row.rungs else 0
        long_epochs = [epochs - last_rung for epochs in sorted(row.epochs)[-row.survivors :]]
        legs = sum([len(row.candidates), *(rung.keep for rung in row.rungs)][:-1])
        short_s += (planned_epochs(row.rungs, row.epochs) - sum(long_epochs)) * fmean(epoch_s) + legs * fmean(
            leg_s
        )
        short_legs += legs
        long_legs += [epochs * fmean(epoch_s) + fmean(end_s) + fmean(leg_s) for epochs in long_epochs]
    waves = math.ceil(len(long_legs) / slots)
    return short_s / min(slots, short_legs or 1) + max(waves * fmean(long_legs), max(long_legs))


def _preparation(plan: Plan, placement: Placement, timings: dict[Workload, Timing]) -> Costs:
    """What the caches lack."""
    from orchestrator.data.digests import hash_files
    from orchestrator.data.prepare import domain_shards
    from orchestrator.training.features import lacking_features
    from orchestrator.training.probe import FEATURE_BYTES, take_sample

    costs, cores = Costs(), placement.slots * placement.workers * placement.threads
    for part in plan.datasets:
        manifest = part.dataset.manifest
        digests = hash_files(manifest.paths)
        for side in part.sides:
            planned = domain_shards(manifest, digests, side, plan.shard_cache).values()
            sizes = {shard.path: len(shard.files) for shards in planned for shard in shards}
            sample, present = take_sample(part, side), children(next(iter(sizes)).parent)
            images = sum(size for path, size in sizes.items() if path.name not in present)
            costs.seconds += images * (sample.decode_s / cores + sample.image_bytes / WRITE_BYTES_PER_S)
            costs.cache_bytes += 2 * images * sample.image_bytes
            frozen = [r for r in part.recipes if r.train.freeze_encoder and r.kept_side == side]
            for encoder, recipe in {recipe.encoder_choice: recipe for recipe in frozen}.items():
                images = sum(sizes[path] for path in lacking_features(list(sizes), encoder))
                feature_s = timings[workload(recipe, part.source_count)].feature_s
                costs.seconds += images * feature_s / (placement.slots * placement.workers)
                costs.cache_bytes += images * FEATURE_BYTES
    return costs


def _out_bytes(plan: Plan, placement: Placement, timings: dict[Workload, Timing]) -> float:
    """What stays, plus the checkpoints of the brackets that are open at one time."""
    kept, checkpoints = 0.0, []
    for part, _, row, _ in plan.brackets():
        model = max(timings[workload(own.recipe, part.source_count)].model_bytes for own in row.candidates)
        kept += model * (row.survivors if plan.experiment.grid.keep_models == "all" else 1)
        kept += row.survivors * len(part.dataset.domains) * OUTPUT_BYTES_PER_DOMAIN
        checkpoints.append(len(row.candidates) * CHECKPOINT_MODELS * model)
    return kept + sum(sorted(checkpoints)[-placement.slots :])
