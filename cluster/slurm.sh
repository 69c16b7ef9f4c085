#!/usr/bin/env bash
#SBATCH --job-name=ssel
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --requeue
#
# Starts Ray inside the allocation and gives the arguments to `ssel run`. With the environment active:
#   sbatch cluster/slurm.sh full_grid --out "$HOME/ssel-runs/full_grid"
set -euo pipefail

if ((SLURM_JOB_NUM_NODES == 1)); then
    exec ssel run "$@"
fi

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address="${nodes[0]}:$port"
resources=(--num-cpus="$SLURM_CPUS_PER_TASK" --block)
if [[ -n ${SLURM_MEM_PER_NODE:-} ]]; then
    resources+=(--memory=$((SLURM_MEM_PER_NODE * 1024 * 1024 * 3 / 4)) --object-store-memory=$((2 ** 30)))
fi

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export PYTHONUNBUFFERED=1 XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}"

# Without this file in its home, a head asks three clouds' metadata addresses where it runs.
head_home=$(mktemp --directory)
echo '{}' >"$head_home/ray_bootstrap_config.yaml"
ln --symbolic "$HOME"/{.aws,.config,.local} "$head_home"  # keys and packages, for this node's workers

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; wait; rm -rf "$head_home"' EXIT

# This script runs on the first node, so the head and the driver share it.
HOME=$head_home ray start --head --port="$port" --include-dashboard=false \
    --temp-dir="/tmp/ssel-$SLURM_JOB_ID" "${resources[@]}" >"$head_home/log" &
steps+=($!)
until grep --quiet 'Ray runtime started' "$head_home/log"; do
    kill -0 "${steps[0]}"
    sleep 1
done
for node in "${nodes[@]:1}"; do
    srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$node" \
        ray start --address="$address" "${resources[@]}" &
    steps+=($!)
done

# A run counts the nodes once, at its start.
timeout 600 python - "$address" "${#nodes[@]}" <<'PYTHON'
import sys
import time

import ray

ray.init(sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

ssel run "$@" --address "$address"
