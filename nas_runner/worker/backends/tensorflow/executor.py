"""Choose TensorFlow's simple executor for small steps, whose time goes to scheduling their operations.

It would lose oneDNN's image kernels and the graph optimiser's fused ones, which are worth more in a larger step.
"""

import keras
import tensorflow as tf

from nas_runner.compat.keras_hooks import layers_within
from nas_runner.compat.tf_functions import SIMPLE_EXECUTOR
from nas_runner.worker.backends.tensorflow.graphs import nodes_in

_MOST_WORK_A_STEP = 1.5e7
_MOST_THREADS = 2
_FEW_PARAMETERS = 10**7
# These hand their work to another thread, as does any operation that calls a function, but for a loop.
# The simple executor would wait for that thread for ever.
_NOT_SIMPLE = ("PyFunc", "Iterator", "Dataset", "Queue", "Collective", "Switch", "Send", "Recv")
_LOOPS = ("While", "StatelessWhile")


def is_small_step(layers: list[keras.Operation], work: float | None, batch_size: int) -> bool:
    """`work` is that of one sample in these layers, if it is known."""
    return (
        work is not None
        and work * batch_size <= _MOST_WORK_A_STEP
        and not any(kind in type(layer).__name__ for layer in layers for kind in ("Conv2D", "Conv3D"))
        and tf.config.threading.get_intra_op_parallelism_threads() <= _MOST_THREADS
        and not tf.config.list_logical_devices("GPU")
        and SIMPLE_EXECUTOR.is_on()
    )


def is_worth_optimising(model: keras.Model) -> bool:
    """For an ensemble of small models, the graph optimiser takes seconds and gains nothing."""
    layers = layers_within(model)
    has_loops_or_images = any(isinstance(layer, keras.layers.RNN) or "2D" in type(layer).__name__ for layer in layers)
    return has_loops_or_images or model.count_params() > _FEW_PARAMETERS


def is_known_to_branch(optimizer: keras.Optimizer) -> bool:
    """Spare the commonest steps that do not suit the simple executor a trace for nothing."""
    warms_up = getattr(vars(optimizer).get("_learning_rate"), "warmup_target", None) is not None
    return bool(warms_up or getattr(optimizer, "gradient_accumulation_steps", None))


def suits_simple_executor(function: tf.types.experimental.ConcreteFunction) -> bool:
    for node in nodes_in(function):
        calls = any(value.HasField("func") or value.list.func for value in node.attr.values())
        if (calls and node.op not in _LOOPS) or any(word in node.op for word in _NOT_SIMPLE):
            return False
    return True
