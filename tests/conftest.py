import os
import uuid
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from orchestrator.cluster.ray_runtime import JOB_VARIABLE, LOOPBACK_ENVIRONMENT
from orchestrator.data.copies import MIRROR_VARIABLE
from tests.servers import s3_server

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the developer's caches, W&B login or Ray cluster."""
    from huggingface_hub.constants import HF_HOME

    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith(("WANDB_", "RAY_", "AWS_", JOB_VARIABLE))
        ]:
            patch.delenv(name)
        variables = LOOPBACK_ENVIRONMENT | {
            "HF_HOME": HF_HOME,
            "XDG_CACHE_HOME": folder / "cache",
            "AWS_EC2_METADATA_DISABLED": "true",
            MIRROR_VARIABLE: "no-downloads:",
            "NETRC": folder / "netrc",
            "WANDB_CONFIG_DIR": folder / "wandb",
            "WANDB_BASE_URL": "http://127.0.0.1:9",
            "WANDB_ERROR_REPORTING": "false",
        }
        for name, value in variables.items():
            patch.setenv(name, str(value))
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("SSEL_TEST_DATA", "/nonexistent"))
    if not folder.is_dir():
        pytest.skip("SSEL_TEST_DATA does not name the folder that holds pacs_mini and vlcs_mini")
    return folder.resolve()


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory):
    """A Hugging Face cache that holds seeded weights for one of timm's tiny models."""
    import timm
    from safetensors.torch import save_file

    cache, revision = tmp_path_factory.mktemp("hub"), "0" * 40
    repository = cache / "models--timm--test_resnet.r160_in1k"
    (repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    torch.manual_seed(0)
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, repository / "snapshots" / revision / "model.safetensors")
    return cache


@pytest.fixture
def tiny_pretrained(hub_cache, monkeypatch):
    """The name of an encoder whose weights load without a network, here and in child processes."""
    for name, value in {"HF_HUB_CACHE": str(hub_cache), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    return "test_resnet"


@pytest.fixture(scope="session")
def s3():
    with s3_server() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(s3):
    return s3.new_bucket(f"bucket-{uuid.uuid4().hex[:8]}")
