"""The fast path: a pass over arrays as one graph, looping over the model's own `train_step` or `test_step`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from nas_runner.compat.tf_functions import direct_call, eager_variables, simple_executor
from nas_runner.data.nested import Array, leaves
from nas_runner.data.splits import Split
from nas_runner.utils.collector import no_collections
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.executor import suits_simple_executor
from nas_runner.worker.fit.feeds import ArrayFeed
from nas_runner.worker.fit.likeness import stateful_operations
from nas_runner.worker.tensors import rows_of, shared_tensor


class CannotCompile(Exception):
    """This model must train through `fit`. The message says why."""


class CompiledPass:
    def __init__(
        self,
        model: keras.Model,
        step: Callable[[object], Logs],
        feed: ArrayFeed,
        mark: Callable[[str], None],
        *,
        stop_on_nan: bool,
        xla: bool,
        is_small: bool,
    ) -> None:
        self._feed, self._mark = feed, mark
        self._steps_per_call = 1
        self._logged: set[str] = set()
        self._last_rows: tuple[Array, tf.Tensor | None] = (np.empty(0), None)
        self._step = tf.function(step, autograph=False, jit_compile=True) if xla else step
        self._model = model
        self._executor = simple_executor if is_small and not xla else nullcontext
        self._stop_on_nan = stop_on_nan
        self._graphs: dict[int | None, tf.types.experimental.ConcreteFunction] = {}  # by the batch's size, if known
        self.feed_on(feed)

    def fits(self, feed: ArrayFeed) -> bool:
        """Say whether the same graph can train on another feed."""
        return _layout(feed) == _layout(self._feed)

    def feed_on(self, feed: ArrayFeed) -> None:
        self._feed, size = feed, feed.batch_size
        with tf.device("CPU:0"):
            self._tensors = [shared_tensor(array) for array in feed.split.leaves]
        # One graph serves the last, partial batch too, if the batch's size is left open.
        self._run = self._run_partial = self._graph(None if feed.rows % size else size)
        if feed.rows % size and feed.rows > size and len(leaves(feed.split.y)) > 1:
            self._run = self._graph(size)  # Keras weighs each output's own loss by the size that the graph knows

    @cached_property
    def has_own_randomness(self) -> bool:
        """Whether it draws from TensorFlow's generators, whose state no variable holds, or calls Python."""
        kinds = {kind for graph in self._graphs.values() for kind in stateful_operations(graph)}
        return any(not kind.startswith(("Assign", "Resource", "Timestamp")) for kind in kinds)

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        """Yield the metrics so far and the seconds of each new step, about every `call_seconds`."""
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
        with self._executor():  # no step: this has the graph made ready before any epoch is timed
            direct_call(run)(tf.zeros([0], tf.int64), *self._tensors)
        return run

    def _loop(self, order: tf.Tensor, split: Split[tf.Tensor], static_size: int | None) -> tuple[Logs, tf.Tensor]:
        batch_size = self._feed.batch_size
        steps = (tf.size(order) + batch_size - 1) // batch_size

        def one_step(step: tf.Tensor, _: tf.Tensor, clock: tf.TensorArray) -> tuple[tf.Tensor, ...]:
            rows = tf.ensure_shape(order[step * batch_size : (step + 1) * batch_size], [static_size])
            with tf.device("CPU:0"):  # or a GPU would be sent the whole array at each call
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
        first = tf.cast(began < 0, tf.int32)  # 0, but only once the clock has been read
        taken, _, clock = tf.while_loop(
            lambda step, go_on, _: (step < steps) & go_on, one_step, (first, True, clock), parallel_iterations=1
        )
        return self._model.get_metrics_result(), clock.stack()[: taken + 1]


class StepwisePass:
    """The same pass with a call for each step, for a step that cannot be traced in a loop."""

    def __init__(self, step: Callable[[object], Logs], feed: ArrayFeed) -> None:
        self._step, self._feed = tf.function(step, reduce_retracing=True), feed

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        order, size = self._feed.order(epoch), self._feed.batch_size
        tensors = self._feed.split.map(shared_tensor)
        for start in range(0, len(order), size):
            began = time.perf_counter()
            logs = plain_logs(self._step(self._feed.batch(order[start : start + size], rows_of, tensors)))
            yield logs, np.array([time.perf_counter() - began])


def _layout(feed: ArrayFeed) -> object:
    arrays = feed.split.map(lambda array: (array.shape[1:], array.dtype))
    return feed.batch_size, feed.window, feed.steps_ahead, arrays


def plain_logs(logs: Logs) -> Logs:
    """Give logs as `fit` does: floats where they can be, and the entries of a metric's dict among the others."""
    plain: Logs = {}
    for name, value in logs.items():
        if isinstance(value, dict):
            plain |= plain_logs(value)
        else:
            array = np.asarray(value.numpy() if isinstance(value, tf.Tensor) else value)
            plain[name] = float(array) if array.ndim == 0 else array
    return plain
