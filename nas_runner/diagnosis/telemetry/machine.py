"""Describe the machine and the libraries, to be stored with each run of a study."""

import platform
import re
from contextlib import suppress
from importlib import metadata

from nas_runner.api.results import Machine
from nas_runner.diagnosis.telemetry import capacity, kernel

_LIBRARIES = ("nas-runner", "tensorflow", "jax", "torch", "keras", "optuna", "numpy", "sqlalchemy", "pandas")


def describe_machine() -> Machine:
    model = re.search(r"^model name\s*:\s*(.+)$", kernel.read_text("proc/cpuinfo"), re.MULTILINE)
    return {
        "host": platform.node(),
        "system": platform.platform(),
        "processor": model[1] if model else platform.machine(),
        "cores": capacity.usable_cores(),
        "memory_mb": round(capacity.memory()[1] / 1e6),
    }


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
