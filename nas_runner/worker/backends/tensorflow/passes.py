"""The fast path: a pass over arrays as one graph, looping over the model's own `train_step` or `test_step`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import tensorflow as tf

from nas_runner.compat.keras_hooks import layers_within
from nas_runner.compat.tf_functions import direct_call, eager_variables, simple_executor
from nas_runner.data.nested import Array, leaves
from nas_runner.data.splits import Split
from nas_runner.utils.collector import no_collections
from nas_runner.worker.arrays import fit_on_gpu
from nas_runner.worker.backends.tensorflow.executor import is_known_to_branch, is_small_step, suits_simple_executor
from nas_runner.worker.backends.tensorflow.graphs import stateful_operations
from nas_runner.worker.backends.tensorflow.tensors import rows_of, shared_tensor
from nas_runner.worker.backends.tensorflow.xla import xla_pays
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.feeds import ArrayFeed
from nas_runner.worker.fit.passes import CannotCompile, Pass, PassRequest, plain_logs
from nas_runner.worker.measure.model_stats import describe_model


def compile_pass(request: PassRequest) -> Pass:
    model = request.model
    if request.is_training and not model.jit_compile and xla_pays(model, request.training_feed, request.epochs):
        return _TryingXla(request)
    return CompiledPass(request, xla=model.jit_compile)


class CompiledPass:
    def __init__(self, request: PassRequest, *, xla: bool) -> None:
        self._model, self._mark, self._stop_on_nan = request.model, request.mark, request.is_training
        self._steps_per_call = 1
        self._logged: set[str] = set()
        self._last_rows: tuple[Array, tf.Tensor | None] = (np.empty(0), None)
        self._step = tf.function(request.step, autograph=False, jit_compile=True) if xla else request.step
        self._executor = simple_executor if not xla and _is_small(request) else nullcontext
        self._graphs: dict[int | None, tf.types.experimental.ConcreteFunction] = {}  # by the batch's size, if known
        self._device = _device_for(request.feed)
        self._take_up(request.feed)

    def feed_on(self, feed: ArrayFeed) -> bool:
        if feed.layout != self._feed.layout or self._has_own_randomness:
            return False
        self._take_up(feed)
        return True

    def _take_up(self, feed: ArrayFeed) -> None:
        self._feed, size = feed, feed.batch_size
        with tf.device("CPU:0"):
            self._tensors = [shared_tensor(array) for array in feed.split.leaves]
        if self._device != "CPU:0":
            with tf.device(self._device):
                self._tensors = [tf.identity(tensor) for tensor in self._tensors]
        # One graph serves the last, partial batch too, if the batch's size is left open.
        self._run = self._run_partial = self._graph(None if feed.rows % size else size)
        if feed.rows % size and feed.rows > size and len(leaves(feed.split.y)) > 1:
            self._run = self._graph(size)  # Keras weighs each output's own loss by the size that the graph knows

    @cached_property
    def _has_own_randomness(self) -> bool:
        """Whether it draws from TensorFlow's generators, whose state no variable holds, or calls Python."""
        kinds = {kind for graph in self._graphs.values() for kind in stateful_operations(graph)}
        return any(not kind.startswith(("Assign", "Resource", "Timestamp")) for kind in kinds)

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        order, size = self._feed.order(epoch), self._feed.batch_size
        while len(order):
            count = min(len(order), self._steps_per_call * size)
            if self._run is not self._run_partial and count > size:
                count -= count % size
            rows, order = order[:count], order[count:]
            began = time.perf_counter()
            run = self._run_partial if count % size else self._run
            with self._executor():
                metrics, clock = run(self._as_tensor(rows), *self._tensors)
            step_seconds = np.diff(clock.numpy())
            pace = (time.perf_counter() - began) / max(1, len(step_seconds))
            self._steps_per_call = math.ceil(call_seconds / pace)
            yield plain_logs(metrics), step_seconds

    def _as_tensor(self, rows: Array) -> tf.Tensor:
        if not np.array_equal(rows, self._last_rows[0]):  # validation's are the same in every epoch
            self._last_rows = (rows, tf.constant(rows, tf.int64))
        return self._last_rows[1]

    def _graph(self, static_size: int | None) -> Callable[..., tuple[Logs, tf.Tensor]]:
        if static_size not in self._graphs:
            self._graphs[static_size] = self._trace(static_size)
        return direct_call(self._graphs[static_size])

    def _trace(self, static_size: int | None) -> tf.types.experimental.ConcreteFunction:
        def loop(order: tf.Tensor, *tensors: tf.Tensor) -> tuple[Logs, tf.Tensor]:
            given = iter(tensors)
            with eager_variables():
                return self._loop(order, self._feed.split.map(lambda _: next(given)), static_size)

        self._mark("trace")
        # The arrays are arguments, so that another fold's can take their place.
        specs = [tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype) for tensor in self._tensors]
        with self._executor(), no_collections():  # tracing makes many objects and almost no garbage
            run = tf.function(loop, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.int64), *specs)
        if self._executor is simple_executor and not suits_simple_executor(run):
            self._executor = nullcontext
            return self._trace(static_size)
        if self._logged != set(run.structured_outputs[0]):
            raise CannotCompile("the model's step returns logs other than its metrics")
        self._mark("compile")
        with self._executor():  # run no step, so that the graph is prepared before any epoch is timed
            direct_call(run)(tf.zeros([0], tf.int64), *self._tensors)
        return run

    def _loop(self, order: tf.Tensor, split: Split[tf.Tensor], static_size: int | None) -> tuple[Logs, tf.Tensor]:
        batch_size = self._feed.batch_size
        steps = (tf.size(order) + batch_size - 1) // batch_size

        def one_step(step: tf.Tensor, _: tf.Tensor, clock: tf.TensorArray) -> tuple[tf.Tensor, ...]:
            rows = tf.ensure_shape(order[step * batch_size : (step + 1) * batch_size], [static_size])
            with tf.device(self._device):  # where the arrays lie, or they would be sent across at each call
                batch = self._feed.batch(rows, rows_of, split)
            logs = self._step(batch)
            self._logged = set(logs)
            loss = logs.get("loss", tf.zeros([]))
            with tf.control_dependencies([loss]):
                clock = clock.write(step + 1, tf.timestamp())
            go_on = tf.reduce_all(tf.math.is_finite(loss)) if self._stop_on_nan else True
            return step + 1, go_on, clock

        began = tf.timestamp()
        clock = tf.TensorArray(tf.float64, steps + 1, element_shape=[]).write(0, began)
        first = tf.cast(began < 0, tf.int32)  # 0, with a dependency that makes the step wait for the clock
        taken, _, clock = tf.while_loop(
            lambda step, go_on, _: (step < steps) & go_on, one_step, (first, True, clock), parallel_iterations=1
        )
        return self._model.get_metrics_result(), clock.stack()[: taken + 1]


class _TryingXla:
    """A pass under XLA, which gives way to a plain graph if XLA refuses its first call."""

    def __init__(self, request: PassRequest) -> None:
        self._untried: PassRequest | None = request
        self._pass = CompiledPass(request, xla=True)

    def feed_on(self, feed: ArrayFeed) -> bool:
        return self._untried is None and self._pass.feed_on(feed)

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        steps, request, self._untried = self._pass.run(epoch, call_seconds), self._untried, None
        if request:
            try:
                yield next(steps)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                # XLA failed in compiling, so nothing has changed.
                self._pass = CompiledPass(request, xla=False)
                steps = self._pass.run(epoch, call_seconds)
        yield from steps


class StepwisePass:
    """The same pass with a call for each step, for a step that cannot be traced in a loop."""

    def __init__(self, request: PassRequest) -> None:
        self._step, self._feed = tf.function(request.step, reduce_retracing=True), request.feed

    def feed_on(self, feed: ArrayFeed) -> bool:
        return False

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        order, size = self._feed.order(epoch), self._feed.batch_size
        tensors = self._feed.split.map(shared_tensor)
        for start in range(0, len(order), size):
            began = time.perf_counter()
            logs = plain_logs(self._step(self._feed.batch(order[start : start + size], rows_of, tensors)))
            yield logs, np.array([time.perf_counter() - began])


def _is_small(request: PassRequest) -> bool:
    model, batch_size = request.model, request.training_feed.batch_size
    if request.is_training and is_known_to_branch(model.optimizer):
        return False
    if request.rest:
        plan = request.rest.plan
        return is_small_step([step.operation for step in plan.rest], plan.rest_work, batch_size)
    return is_small_step(layers_within(model), describe_model(model).operations, batch_size)


def _device_for(feed: ArrayFeed) -> str:
    are_numbers = all(array.dtype.kind in "biuf" for array in feed.split.leaves)
    return (
        "GPU:0" if tf.config.list_logical_devices("GPU") and are_numbers and fit_on_gpu(feed.split.leaves) else "CPU:0"
    )
