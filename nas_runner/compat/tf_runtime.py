"""Ask whether TensorFlow's runtime has started, which it has no public way to tell."""

from nas_runner.compat.patch import Patch


def _read_context() -> bool:
    from tensorflow.python.eager import context

    current = context.context_safe()
    return current is not None and (current._context_handle is not None or current._physical_devices is not None)


RUNTIME_STATE = Patch("runtime-state", lambda: _read_context() in (True, False), "Each trial imports the space again.")


def runtime_may_be_started() -> bool:
    """Say whether TensorFlow may have started threads or looked for GPUs; neither survives a fork."""
    return not RUNTIME_STATE.is_on() or _read_context()
