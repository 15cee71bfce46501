"""Time a compiled call of a model on one sample, as it would be at the machine's usual speed."""

import statistics
import time

import keras
import numpy as np

from nas_runner.diagnosis.telemetry.probe import probe_round
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.feeds import ArrayFeed, Feed, first_inputs

_FEWEST_PAIRS, _SECONDS = 5, 0.01
_CALLS_A_PAIR = 3


def one_sample(model: keras.Model, feed: Feed) -> object:
    """Give one sample: zeros for a pipeline, since starting it may take minutes, or None if no shape is known."""
    if isinstance(feed, ArrayFeed):
        return keras.tree.map_structure(lambda tensor: tensor[:1], first_inputs(feed))

    def zeros_like(spec: keras.KerasTensor) -> object:
        shape, dtype = [1, *(size or 32 for size in spec.shape[1:])], keras.backend.standardize_dtype(spec.dtype)
        return backend().tensor(np.full(shape, "") if dtype == "string" else np.zeros(shape, dtype))

    specs = getattr(feed, "element_spec", None)
    specs = specs[0] if isinstance(specs, tuple) else getattr(model, "input", None)
    try:
        return keras.tree.map_structure(zeros_like, specs)
    except (AttributeError, TypeError, ValueError):
        return None


def latency_ms(model: keras.Model, sample: object, usual_probe_seconds: float | None) -> float:
    def forward(x: object) -> object:
        return keras.tree.flatten(model(x, training=False))[0]

    call = backend().compiled_call(forward, model, sample, any_batch_size=False)
    call.run(sample)
    on_cpu = backend().gpu_problem() is not None

    def timed_call() -> float:
        wall, cpu = time.perf_counter(), time.process_time()
        call.run(sample)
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
