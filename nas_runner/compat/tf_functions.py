"""Reach into `tf.function`: see its traces, spare it a second one, and call it without its checks."""

import inspect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from unittest import mock

import tensorflow as tf

from nas_runner.compat.patch import Patch

Trace = Callable[[], object]


def _takes(function: Callable[..., object], *names: str) -> bool:
    return tuple(inspect.signature(function).parameters) == names


def _probe_tracing() -> bool:
    from tensorflow.python.eager.polymorphic_function import tracing_compilation
    from tensorflow.python.framework.config import is_op_determinism_enabled

    names = ("function_type", "type_context", "func_graph", "tracing_options")
    return _takes(tracing_compilation._create_concrete_function, *names) and _takes(is_op_determinism_enabled)


def _probe_direct_call() -> bool:
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    return _takes(ConcreteFunction._call_flat, "self", "tensor_inputs", "captured_inputs")


def _probe_variable_creator() -> bool:
    from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

    return _takes(default_variable_creator_v2, "next_creator", "kwargs")


def _probe_call_options() -> bool:
    from tensorflow.python.eager.context import FunctionCallOptions, context

    is_kept_by_thread = context().function_call_options is context()._thread_local_data.function_call_options
    return is_kept_by_thread and _takes(FunctionCallOptions, "executor_type", "config_proto")


SIMPLE_EXECUTOR = Patch("simple-executor", _probe_call_options, "Small models compile and train more slowly.")
TRACE_HOOK = Patch("trace-hook", _probe_tracing, "Retracing is not diagnosed, and pipelines shuffle without a seed.")
DIRECT_CALL = Patch("direct-call", _probe_direct_call, "A model's latency includes TensorFlow's argument checks.")
EAGER_VARIABLES = Patch("eager-variables", _probe_variable_creator, "Each model is traced twice.")


def watched_traces(on_trace: Callable[[str, float], None]) -> AbstractContextManager[object]:
    """Report the name and seconds of each outermost trace."""
    state = threading.local()

    def timed(trace: Trace, _: tf.Graph, name: str) -> object:
        if getattr(state, "tracing", False):
            return trace()
        state.tracing, began = True, time.perf_counter()
        try:
            return trace()
        finally:
            state.tracing = False
            on_trace(name, time.perf_counter() - began)

    return _around_traces(timed) if TRACE_HOOK.is_on() else nullcontext()


def traces_without_seed() -> AbstractContextManager[object]:
    """Keep the global seed from functions that are traced here, unless TensorFlow would then refuse to draw."""
    if not TRACE_HOOK.is_on():
        return _without_global_seed()
    from tensorflow.python.framework.config import is_op_determinism_enabled

    def unseeded(trace: Trace, graph: tf.Graph, _: str) -> object:
        if not is_op_determinism_enabled():
            graph.seed = None
        return trace()

    return _around_traces(unseeded)


def direct_call(function: tf.types.experimental.ConcreteFunction) -> Callable[..., tf.Tensor]:
    """Call a concrete function without matching its arguments to its signature, which takes as long as a small step."""
    if not DIRECT_CALL.is_on():
        return lambda *tensors: function(*tensors)
    return lambda *tensors: function._call_flat(list(tensors), function.captured_inputs)


def eager_variables() -> AbstractContextManager[object]:
    """Hide new variables from `tf.function`, which would trace again. Metrics make some in their first step."""
    if not EAGER_VARIABLES.is_on():
        return nullcontext()
    from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

    def create(_: object, **arguments: object) -> tf.Variable:
        with tf.init_scope():
            return default_variable_creator_v2(**arguments)

    scope: AbstractContextManager[object] = tf.variable_creator_scope(create)
    return scope


@contextmanager
def simple_executor(kind: str = "SINGLE_THREADED_EXECUTOR") -> Iterator[None]:
    """Trace and call graphs without optimising them, and by default run one operation after another."""
    from tensorflow.python.eager import context

    earlier, this_thread = context.context().function_call_options, context.context()._thread_local_data
    this_thread.function_call_options = _simple_options(kind, earlier.config_proto_serialized)
    try:
        yield
    finally:
        this_thread.function_call_options = earlier


@cache
def _simple_options(kind: str, serialised: bytes) -> object:
    from tensorflow.python.eager.context import FunctionCallOptions

    config = tf.compat.v1.ConfigProto.FromString(serialised)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return FunctionCallOptions(kind, config)


def _around_traces(wrapper: Callable[[Trace, tf.Graph, str], object]) -> AbstractContextManager[object]:
    """Have `wrapper` called with a function that does each trace, its graph, and the traced function's name."""
    from tensorflow.python.eager.polymorphic_function import tracing_compilation

    original = tracing_compilation._create_concrete_function

    def wrapped(kind: object, context: object, graph: tf.Graph, options: tracing_compilation.TracingOptions) -> object:
        return wrapper(lambda: original(kind, context, graph, options), graph, str(options.name))

    return mock.patch.object(tracing_compilation, "_create_concrete_function", wrapped)


@contextmanager
def _without_global_seed() -> Iterator[None]:
    seed, _ = tf.compat.v1.get_seed(0)
    tf.random.set_seed(None)
    try:
        yield
    finally:
        tf.random.set_seed(seed)
