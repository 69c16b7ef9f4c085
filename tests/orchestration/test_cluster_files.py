import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import jsonschema
import pytest
import yaml

from orchestrator.cluster import autoscaler
from orchestrator.cluster.nodes import launchable
from tests.end_to_end.commands import CHECKOUT

FOLDER = CHECKOUT / "cluster"
PINS = dict(re.findall(r"(\S+)==(\S+)", (CHECKOUT / "constraints.txt").read_text()))


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


@pytest.mark.parametrize(("name", "spot"), [("aws.yaml", "'MarketType': 'spot'"), ("gcp.yaml", "'SPOT'")])
def test_a_launcher_file_is_valid_and_keeps_none_of_rays_unsafe_defaults(name, spot):
    from ray.autoscaler._private.util import prepare_config, validate_config
    from ray.scripts.scripts import start

    validate_config(config := prepare_config(load(name)))
    assert config["auth_mode"] == "token" and not re.search(
        r"0\.0\.0\.0|pip install|security_group", str(config)
    )
    head, worker = config["available_node_types"].values()
    assert head["resources"]["CPU"] == worker["min_workers"] == 0 and spot in str(worker)
    for role in ("head", "worker"):
        options = shlex.split(config[f"{role}_start_ray_commands"][-1].partition("ray start")[2])
        assert start.make_context("start", options).params["disable_usage_stats"]


def test_the_ray_job_has_the_pinned_ray_a_token_and_no_outside_address():
    cluster = load("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert (cluster["rayVersion"], cluster["authOptions"]["mode"]) == (PINS["ray"], "token")
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"


def closed(schema):
    """Kubernetes drops an unknown key silently."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | inner
        if schema.get("type") == "object" and "properties" in schema
        else inner
    )


def test_the_ray_job_follows_kuberays_schema():
    if not (file := os.environ.get("SSEL_TEST_RAYJOB_CRD")):
        pytest.skip("SSEL_TEST_RAYJOB_CRD does not name KubeRay's ray.io_rayjobs.yaml")
    versions = yaml.load(Path(file).read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = closed(next(own for own in versions if own["name"] == "v1")["schema"]["openAPIV3Schema"])
    jsonschema.validate(job := load("rayjob.yaml"), schema)
    job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplica"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job, schema)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_the_slurm_script_passes_shellcheck():
    assert subprocess.run(["shellcheck", FOLDER / "slurm.sh"]).returncode == 0


def test_a_job_uploads_no_file_that_usually_holds_a_key(tmp_path):
    import zipfile

    from ray._private.runtime_env.packaging import create_package

    (folder := tmp_path / "checkout" / "jobs").mkdir(parents=True)
    shutil.copy(CHECKOUT / ".gitignore", folder.parent)
    for name in ("job.py", ".env", "wandb.env", ".netrc", "ray.pem", "aws_credentials.json"):
        (folder / name).write_text("x")
    create_package(str(folder.parent), tmp_path / "upload.zip", include_gitignore=True)
    assert sorted(zipfile.ZipFile(tmp_path / "upload.zip").namelist()) == [".gitignore", "jobs/job.py"]


def test_the_workers_that_each_file_allows_are_known_before_any_exists(monkeypatch):
    from ray.autoscaler._private.kuberay import node_provider

    cluster = {
        "metadata": {"name": "x", "namespace": "y"},
        "spec": load("rayjob.yaml")["spec"]["rayClusterSpec"],
    }
    monkeypatch.setattr(
        node_provider, "KubernetesHttpApiClient", lambda _: Mock(get={"rayclusters/x": cluster}.get)
    )
    for name in ("RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE"):
        monkeypatch.setenv(name, "x")
    for config in (load("aws.yaml"), load("gcp.yaml"), autoscaler._read_on_head("no such logs")):
        (head, _), (worker, count) = launchable(config)
        assert (head["CPU"], worker["GPU"], count) == (0, 1, 16)
