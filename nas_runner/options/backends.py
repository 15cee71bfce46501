"""Keras's backends: what each needs, and which one Keras would take. Nothing here imports one."""

import importlib.util
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nas_runner.errors import UsageError

VARIABLE = "KERAS_BACKEND"
TENSORFLOW = "tensorflow"


@dataclass(frozen=True)
class Library:
    title: str
    package: str  # what to install
    gpu_package: str


BACKENDS = {  # each is a folder in worker/backends/
    TENSORFLOW: Library("TensorFlow", "nas-runner", "nas-runner[gpu]"),
    "jax": Library("JAX", "nas-runner[jax]", "jax[cuda13]"),
    "torch": Library("PyTorch", "nas-runner[torch]", "torch"),
}


def usual_backend() -> str:
    """Give the backend that Keras has in this process, or would take if it were imported now."""
    if "keras" in sys.modules:
        return str(sys.modules["keras"].config.backend())
    if os.environ.get(VARIABLE):
        return os.environ[VARIABLE]
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
        return str(json.loads(settings.read_bytes())["backend"])
    return TENSORFLOW


def is_installed(backend: str) -> bool:
    return backend in BACKENDS and importlib.util.find_spec(backend) is not None


def require_installed(backend: str) -> None:
    if backend not in BACKENDS:
        raise UsageError(
            f"Keras is set to the backend '{backend}', on which nas-runner cannot train. "
            f"Pass --backend with one of: {', '.join(BACKENDS)}."
        )
    if not is_installed(backend):
        library, others = BACKENDS[backend], [*filter(is_installed, BACKENDS)]
        choice = f" A new study can take --backend {' or --backend '.join(others)}." if others else ""
        raise UsageError(f"{library.title} is not installed. Install it with: pip install '{library.package}'.{choice}")


def installed_backend(preferred: str) -> str:
    """Choose a backend on which to run a trained model, which loads on any."""
    return next(filter(is_installed, (preferred, usual_backend(), *BACKENDS)), preferred)


def holds_text(backend: str) -> bool:
    """Say whether a model on this backend can take strings."""
    return backend == TENSORFLOW


def require_text(backend: str, subject: str) -> None:
    if not holds_text(backend):
        raise UsageError(
            f"{subject} text, which only TensorFlow can feed to a model. Pass --backend tensorflow, turn it into "
            "numbers first, or give it as a table with --data, whose text is encoded for any backend."
        )


def take_gpu_memory_as_needed() -> None:
    """Keep TensorFlow and JAX from taking most of a card at once. Each reads this as its runtime starts."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
