"""The software that a result came from."""

import platform
from functools import cache
from importlib.metadata import Distribution

PACKAGES = ("ssel-orchestrator", "numpy", "pillow", "pyarrow", "ray", "timm", "torch", "torchvision", "wandb")


@cache
def package_versions() -> dict[str, str]:
    # A job's uploaded checkout runs without being installed, so a package may have no version.
    found = {name: package.version for name in PACKAGES for package in Distribution.discover(name=name)}
    return {"python": platform.python_version()} | found
