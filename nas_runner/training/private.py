"""Every use of a private Keras or TensorFlow name. `tests/test_private_names.py` fails if one moves."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import tracing_compilation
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


def watch_traces(on_trace: Callable[[str, float], None]) -> Callable[[], None]:
    """Report the name and seconds of each outermost trace, until the returned function is called."""
    original, state = tracing_compilation._create_concrete_function, threading.local()

    def timed(function_type: Any, type_context: Any, graph: Any, options: Any) -> Any:
        if getattr(state, "tracing", False):
            return original(function_type, type_context, graph, options)
        state.tracing, began = True, time.perf_counter()
        try:
            return original(function_type, type_context, graph, options)
        finally:
            state.tracing = False
            on_trace(str(options.name), time.perf_counter() - began)

    tracing_compilation._create_concrete_function = timed
    return lambda: setattr(tracing_compilation, "_create_concrete_function", original)
