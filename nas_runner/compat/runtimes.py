"""Ask whether a backend's runtime has started, which none has a public way to tell."""

import sys

from nas_runner.compat.patch import Patch


def _has_started() -> bool:
    if "tensorflow" in sys.modules:
        from tensorflow.python.eager import context

        current = context.context_safe()
        if current is not None and (current._context_handle is not None or current._physical_devices is not None):
            return True
    if "jax" in sys.modules:
        from jax._src import xla_bridge

        return bool(xla_bridge.backends_are_initialized())
    return False


RUNTIME_STATE = Patch("runtime-state", lambda: _has_started() in (True, False), "Each trial imports the space again.")


def runtime_may_be_started(backend: str) -> bool:
    """Say whether a library may have started threads or looked for GPUs; neither survives a fork.

    PyTorch keeps no such state. Its own backend watches what it is asked to do.
    """
    return not RUNTIME_STATE.is_on() or _has_started() or (backend != "torch" and "torch" in sys.modules)
