"""Time a compiled call of a model on one sample, as it would be at the machine's usual speed."""

import statistics
import time

import keras
import tensorflow as tf

from nas_runner.compat.tf_functions import direct_call
from nas_runner.telemetry.probe import probe_round
from nas_runner.worker.fit.feeds import ArrayFeed, Feed, first_inputs

_FEWEST_PAIRS, _SECONDS = 5, 0.01
_CALLS_A_PAIR = 3


def one_sample(model: keras.Model, feed: Feed) -> object:
    """Give one sample: zeros for a pipeline, since starting it may take minutes, or None if no shape is known."""
    if isinstance(feed, ArrayFeed):
        return tf.nest.map_structure(lambda tensor: tensor[:1], first_inputs(feed))
    specs = getattr(feed, "element_spec", None)
    specs = specs[0] if isinstance(specs, tuple) else getattr(model, "input", None)
    try:
        return tf.nest.map_structure(lambda spec: tf.zeros([1, *(n or 32 for n in spec.shape[1:])], spec.dtype), specs)
    except (AttributeError, TypeError, ValueError):
        return None


def latency_ms(model: keras.Model, sample: object, usual_probe_seconds: float | None) -> float:
    def forward(*tensors: tf.Tensor) -> tf.Tensor:
        return tf.nest.flatten(model(tf.nest.pack_sequence_as(sample, list(tensors)), training=False))[0]

    tensors = tf.nest.flatten(sample)
    call = direct_call(tf.function(forward, autograph=False).get_concrete_function(*tensors))
    on_cpu = "GPU" not in call(*tensors).device

    def timed_call() -> float:
        wall, cpu = time.perf_counter(), time.process_time()
        call(*tensors).numpy()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return min(wall, cpu) if on_cpu else wall  # time given to other processes is not the model's

    def timed_probe() -> float:
        began = time.thread_time()
        probe_round()
        return time.thread_time() - began

    pairs: list[tuple[float, float]] = []
    began = time.perf_counter()
    while len(pairs) < _FEWEST_PAIRS or time.perf_counter() - began < _SECONDS:
        pairs.append((min(timed_call() for _ in range(_CALLS_A_PAIR)), timed_probe()))
    correct = usual_probe_seconds if on_cpu else None
    return 1000 * statistics.median(own * (correct or probe) / probe for own, probe in pairs)
