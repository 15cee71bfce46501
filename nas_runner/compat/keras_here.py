"""Import Keras into a Python caller's own process."""

import importlib
import os
import sys

from nas_runner.options.backends import (
    VARIABLE,
    installed_backend,
    require_installed,
    take_gpu_memory_as_needed,
    usual_backend,
)


def keras_here(preferred: str) -> str:
    """Import Keras on a model's own backend, unless the caller has chosen one, and give the backend that it has."""
    take_gpu_memory_as_needed()  # or this process would keep the card from its next search
    if "keras" not in sys.modules:
        is_chosen = bool(os.environ.get(VARIABLE))
        backend = os.environ[VARIABLE] if is_chosen else installed_backend(preferred)
        require_installed(backend)
        os.environ[VARIABLE] = backend
        try:
            importlib.import_module("nas_runner.compat.keras_hooks").leave_tensorflow_unimported()
        finally:
            if not is_chosen:
                del os.environ[VARIABLE]
    return usual_backend()
