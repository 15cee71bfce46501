"""A pass on JAX: runs of the model's own step in one compiled loop, or a call a step where a loop is slower."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from nas_runner.compat.keras_hooks import build_for_batch
from nas_runner.compat.keras_jax import StatelessStandIn
from nas_runner.data.nested import Array
from nas_runner.utils.collector import no_collections
from nas_runner.worker.arrays import fit_on_gpu, in_float_type
from nas_runner.worker.backends.jax.programs import compiled_for, operations_in
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.feeds import ArrayFeed
from nas_runner.worker.fit.passes import PassInRuns, PassRequest

State = tuple[list[Any], ...]  # the values of the variables, in the groups that Keras's steps take
Program = Callable[..., tuple[Logs, State]]

_FEWEST_LOOPED, _MOST_LOOPED, _MOST_LOOPED_BYTES = 8, 64, 4e6
# On a CPU, XLA runs a convolution twelve times more slowly inside a loop, and gains nothing on a loop within a loop.
_NOT_FOR_A_LOOP_ON_A_CPU = ("conv_general_dilated", "reduce_window", "select_and_scatter", "scan", "while")


class JaxPass(PassInRuns):
    def __init__(self, request: PassRequest) -> None:
        super().__init__(request)
        model = self._model
        build_for_batch(model, _batch_in_memory(request.training_feed, request.training_feed.order(0)[:1]))
        self._step = getattr(StatelessStandIn(model, request.rest) if request.rest else model, request.step_name)
        self._variables = variables_of(model, is_training=request.is_training)
        self._programs: dict[int, Program] = {}  # by the rows of a batch
        self._looped = 0  # the most steps that the program for whole batches takes in one call, if it is a loop
        self._jitted = jax.jit(self._step, donate_argnums=0)
        self._take_up(request.feed)

    def feed_on(self, feed: ArrayFeed) -> bool:
        if feed.layout != self._feed.layout:
            return False
        self._take_up(feed)
        return True

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        variables = variables_of(self._model, is_training=self._request.is_training)
        if [*map(len, variables)] != [*map(len, self._variables)]:  # a callback has frozen a layer, or thawed one
            self._variables, self._programs = variables, {}
            self._take_up(self._feed)
        return super().run(epoch, call_seconds)

    def _take_up(self, feed: ArrayFeed) -> None:
        self._feed, self._gather = feed, _gatherer(feed)
        for rows in sorted({min(feed.rows, feed.batch_size), feed.rows % feed.batch_size} - {0, *self._programs}):
            with no_collections():  # tracing makes many objects and almost no garbage
                self._programs[rows] = self._compile(rows)

    def _compile(self, rows: int) -> Program:
        self._request.mark("trace")
        order, state = self._feed.order(0), values_in(self._variables)
        batch = self._gather(order[:rows])
        traced = self._jitted.trace(state, batch)
        if rows == self._feed.batch_size:
            self._looped = _steps_to_loop(traced, batch, self._feed.rows // rows)
            if self._looped:
                self._most_steps_a_run = self._looped
                loop = _loop(self._jitted, rows, traced.out_info[0])
                traced = loop.trace(state, self._gather(np.resize(order, self._looped * rows)), np.int32(0))
        self._request.mark("compile")
        steps = self._feed.rows // rows if rows == self._feed.batch_size else 1
        return compiled_for(traced, steps * self._request.epochs)

    def _take_steps(self, rows: Array) -> Logs:
        size, state, start = self._feed.batch_size, values_in(self._variables), 0
        if self._looped and (whole := len(rows) // size):
            batches, start = self._gather(np.resize(rows, self._looped * size)), whole * size
            logs, state = self._programs[size](state, batches, np.int32(whole))
        for first in range(start, len(rows), size):
            batch = rows[first : first + size]
            logs, state = self._programs[len(batch)](state, self._gather(batch))
        for variables, values in zip(self._variables, state, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        return logs


def variables_of(model: keras.Model, *, is_training: bool) -> tuple[list[keras.Variable], ...]:
    optimizer = [model.optimizer.variables] if is_training else []
    return model.trainable_variables, model.non_trainable_variables, *optimizer, model.metrics_variables


def values_in(variables: tuple[list[keras.Variable], ...]) -> State:
    return tuple([variable.value for variable in group] for group in variables)


def _steps_to_loop(traced: Any, batch: object, whole_batches: int) -> int:
    size = sum(array.nbytes for array in jax.tree.leaves(batch))
    steps = min(whole_batches, _MOST_LOOPED, int(_MOST_LOOPED_BYTES // size))
    if steps < _FEWEST_LOOPED:
        return 0
    is_slow = jax.default_backend() == "cpu" and any(
        name.startswith(_NOT_FOR_A_LOOP_ON_A_CPU) for name, _ in operations_in(traced.jaxpr.jaxpr)
    )
    return 0 if is_slow else steps


def _loop(step: Program, size: int, logs_like: Logs) -> Any:
    def steps(state: State, batches: object, count: jax.Array) -> tuple[Logs, State]:
        def one_step(number: jax.Array, carried: tuple[Logs, State]) -> tuple[Logs, State]:
            batch = jax.tree.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, number * size, size), batches)
            return step(carried[1], batch)

        no_logs = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), logs_like)
        result: tuple[Logs, State] = jax.lax.fori_loop(0, count, one_step, (no_logs, state))
        return result

    return jax.jit(steps, donate_argnums=0)


def _gatherer(feed: ArrayFeed) -> Callable[[Array], object]:
    """Give what makes a batch of some rows: on the GPU if the arrays fit there, and else from their shared memory."""
    if jax.default_backend() == "cpu" or not fit_on_gpu(feed.split.leaves):
        return lambda rows: _batch_in_memory(feed, rows)
    on_device = [jax.device_put(_as_jax_takes(array)) for array in feed.split.leaves]

    def gather(arrays: list[jax.Array], rows: Array) -> object:
        given = iter(arrays)
        return feed.batch(rows, lambda array, at: array[at], feed.split.map(lambda _: next(given)))

    jitted = jax.jit(gather)
    return lambda rows: jitted(on_device, _as_jax_takes(rows))


def _batch_in_memory(feed: ArrayFeed, rows: Array) -> object:
    return feed.batch(rows, lambda array, at: _as_jax_takes(np.asarray(array)[at]))


def _as_jax_takes(array: Array) -> Array:
    array = in_float_type(array)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
