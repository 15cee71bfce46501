"""Every use of a private Keras or TensorFlow name. `tests/test_private_names.py` fails if one moves."""

from collections.abc import Iterator
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.ops import resource_variable_ops


def runtime_is_started() -> bool:
    """Whether TensorFlow has started threads or looked for GPUs; neither survives a fork."""
    current = context.context_safe()
    return current is not None and (current._context_handle is not None or current._physical_devices is not None)


def pipeline_stages(dataset: Any) -> Iterator[Any]:
    """The stages of a `tf.data` pipeline, last first."""
    yield dataset
    for source in dataset._inputs():
        yield from pipeline_stages(source)


def random_seed_variables(model: Any) -> list[Any]:
    """The states of dropout and noise, which `model.weights` leaves out."""
    return [generator.state for layer in model._flatten_layers() for generator in layer._seed_generators]


def plain_variable(**arguments: Any) -> Any:
    """A `tf.Variable` that no creator scope gets to see."""
    return resource_variable_ops.default_variable_creator_v2(**arguments)
