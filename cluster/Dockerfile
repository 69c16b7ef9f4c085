# From the checkout's root: docker build --platform linux/amd64 --file cluster/Dockerfile --tag IMAGE .
FROM python:3.11-slim

# Ray's launcher copies files with rsync over ssh, and KubeRay's health probes use wget.
# With libgomp, Numba shares PyTorch's threads.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /ssel
COPY pyproject.toml constraints.txt README.md ./
COPY jobs jobs
COPY orchestrator orchestrator
COPY ssel ssel
# PyTorch's wheels bring CUDA with them; the host needs only NVIDIA's driver.
RUN python -m pip install --no-cache-dir --constraint constraints.txt '.[cloud]'

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    WANDB_ERROR_REPORTING=false \
    HF_HUB_DISABLE_TELEMETRY=1 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
