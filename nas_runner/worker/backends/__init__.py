"""All that differs between Keras's backends. `base.py` is the interface, and each backend has a folder."""

import importlib
from functools import cache
from typing import TYPE_CHECKING

from nas_runner.options.backends import require_installed

if TYPE_CHECKING:
    from nas_runner.worker.backends.base import Backend


@cache
def backend() -> "Backend":
    """Give the backend that Keras has in this process."""
    import keras

    require_installed(name := keras.config.backend())
    found: Backend = importlib.import_module(f"{__name__}.{name}.backend").BACKEND
    return found
