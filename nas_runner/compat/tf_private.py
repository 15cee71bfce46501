"""Every use of a private Keras or TensorFlow name. `tests/test_private_names.py` fails if one moves."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from tensorflow.python.framework import config
from tensorflow.python.ops import resource_variable_ops

# What Keras's `Adam.update_step` refers to. If that changes, so may its arithmetic, and it is left alone.
_NAMES_IN_ADAM = {
    *("backend", "ops", "cast", "dtype", "iterations", "numpy", "power", "beta_1", "beta_2", "_momentums"),
    *("_get_variable_index", "_velocities", "sqrt", "assign_add", "multiply", "subtract", "square", "amsgrad"),
    *("_velocity_hats", "assign", "maximum", "assign_sub", "divide", "add", "epsilon"),
}


def runtime_is_started() -> bool:
    """Whether TensorFlow has started threads or looked for GPUs; neither survives a fork."""
    current = context.context_safe()
    return current is not None and (current._context_handle is not None or current._physical_devices is not None)


def pipeline_stages(dataset: Any) -> Iterator[Any]:
    """The stages of a `tf.data` pipeline, last first."""
    yield dataset
    for source in dataset._inputs():
        yield from pipeline_stages(source)


def stage_settings(stage: Any) -> dict[str, Any]:
    """The values that a stage was made with, such as its `buffer_size`."""
    plain = (bool, int, float, str, list, tf.Tensor)
    return {name[1:]: value for name, value in vars(stage).items() if isinstance(value, plain) and "attr" not in name}


def stage_functions(stage: Any) -> list[tuple[Any, Any]]:
    """Each function of a stage, as it was given and as a graph."""
    wrappers = (value for value in vars(stage).values() if isinstance(value, StructuredFunctionWrapper))
    return [(wrapper._func, wrapper.function.graph) for wrapper in wrappers]


def generator_in(value: Any) -> Any:
    """The user's generator function, if this is what `Dataset.from_generator` keeps it in."""
    return value._generator if type(value).__name__ == "_GeneratorState" else None


@contextmanager
def _around_traces(wrapper: Callable[[Callable[[], Any], Any, str], Any]) -> Iterator[None]:
    """`wrapper` is given a function that does the trace, the graph, and the traced function's name."""
    original = tracing_compilation._create_concrete_function

    def wrapped(function_type: Any, type_context: Any, graph: Any, options: Any) -> Any:
        return wrapper(lambda: original(function_type, type_context, graph, options), graph, str(options.name))

    tracing_compilation._create_concrete_function = wrapped
    try:
        yield
    finally:
        tracing_compilation._create_concrete_function = original


def traces_without_seed() -> AbstractContextManager[None]:
    """Functions traced here do not inherit the global seed, unless TensorFlow would then refuse to draw."""

    def unseeded(trace: Callable[[], Any], graph: Any, _: str) -> Any:
        if not config.is_op_determinism_enabled():
            graph.seed = None
        return trace()

    return _around_traces(unseeded)


def watched_traces(on_trace: Callable[[str, float], None]) -> AbstractContextManager[None]:
    """Report the name and seconds of each outermost trace."""
    state = threading.local()

    def timed(trace: Callable[[], Any], _: Any, name: str) -> Any:
        if getattr(state, "tracing", False):
            return trace()
        state.tracing, began = True, time.perf_counter()
        try:
            return trace()
        finally:
            state.tracing = False
            on_trace(name, time.perf_counter() - began)

    return _around_traces(timed)


def direct_call(function: Any) -> Callable[..., Any]:
    """Call a concrete function without matching its arguments to its signature, which takes as long as a small step."""
    return lambda *tensors: function._call_flat(list(tensors), function.captured_inputs)


def random_seed_variables(model: Any) -> list[Any]:
    """The states of dropout and noise, which `model.weights` leaves out."""
    return [generator.state for layer in model._flatten_layers() for generator in layer._seed_generators]


def plain_variable(**arguments: Any) -> Any:
    """A `tf.Variable` that no creator scope gets to see."""
    return resource_variable_ops.default_variable_creator_v2(**arguments)


def adam_is_as_known(optimizer: Any) -> bool:
    return set(optimizer.update_step.__code__.co_names) == _NAMES_IN_ADAM


def adam_moments(optimizer: Any, variable: Any) -> tuple[Any, Any]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index].value, optimizer._velocities[index].value


@contextmanager
def replaced_update(optimizer: Any, update: Callable[[Any, Any, Any], None]) -> Iterator[None]:
    """The part of an optimizer's step that comes after clipping and weight decay."""
    vars(optimizer)["_backend_update_step"] = update
    try:
        yield
    finally:
        del vars(optimizer)["_backend_update_step"]
