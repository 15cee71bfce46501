"""For `profile`: tell the loading of a saved model apart from the rest of a build."""

import functools
from typing import Any

import keras
import tensorflow as tf

from nas_runner.worker.connection import SupervisorConnection


def mark_model_loading(supervisor: SupervisorConnection) -> None:
    """Call before the space is imported, since it may import these functions by name."""
    for owner, name in (
        (keras.saving, "load_model"),
        (keras.models, "load_model"),
        (tf.keras.models, "load_model"),
        (keras.Model, "load_weights"),
    ):
        setattr(owner, name, _marking(getattr(owner, name), supervisor))


def _marking(load: Any, supervisor: SupervisorConnection) -> Any:
    @functools.wraps(load)
    def marked(*arguments: Any, **options: Any) -> Any:
        with supervisor.marked("load model"):
            return load(*arguments, **options)

    return marked
