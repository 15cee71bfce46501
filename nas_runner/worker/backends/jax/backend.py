"""The interface of `backends/base.py`, on JAX."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from nas_runner.compat.keras_hooks import before_each_call, replaced_train_function
from nas_runner.compat.keras_jax import initialise_without_compiling
from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.isolation.base import Job
from nas_runner.worker.backends.base import Backend, CompiledCall, FitSteps, FitTimer, HasEffects, Tensor
from nas_runner.worker.backends.jax import programs
from nas_runner.worker.backends.jax.passes import JaxPass, State, values_in, variables_of
from nas_runner.worker.fit.fingerprints import array_digest, digest
from nas_runner.worker.fit.passes import Pass, PassRequest
from nas_runner.worker.gpu_choice import VISIBLE

_UNKNOWN_SIZES = (7, 16)  # stand for the batch's axis, and for any other that a model leaves open


class _FitSteps(FitSteps):
    def timed_by(self, timer: FitTimer) -> AbstractContextManager[object]:
        def train_function(state: State, iterator: Iterator[object]) -> object:
            with timer.fetching(iterator):
                batch = next(iterator)
            return timer.train_on(batch, lambda: self._step(state, batch))

        return replaced_train_function(self.model, train_function)

    def rehearsal(self, batch: object) -> Callable[[object], object]:
        # Copies, since a step takes over the memory of the state that it is given.
        state = jax.tree.map(
            lambda value: jax.device_put(np.array(value)), values_in(variables_of(self.model, is_training=True))
        )

        def step(batch: object) -> None:
            nonlocal state
            _, state = self._step(state, batch)

        return step

    def _step(self, state: State, batch: object) -> tuple[object, State]:
        logs, state = self.train_function(state, iter([batch]))
        return jax.block_until_ready(logs), state


class _Pure:
    """A function that reads Keras's variables, as one that is given their values. Else they would be compiled in."""

    def __init__(self, function: Callable[..., object], variables: list[keras.Variable]) -> None:
        self.assigns, self._variables = False, variables

        def call(values: list[jax.Array], *inputs: object) -> object:
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                before = dict(scope.state_mapping)
                outputs = keras.tree.flatten(function(*inputs))
            self.assigns |= any(value is not before.get(key) for key, value in scope.state_mapping.items())
            return outputs

        self._jitted = jax.jit(call)

    @property
    def values(self) -> list[jax.Array]:
        return [variable.value for variable in self._variables]

    def trace(self, *inputs: object) -> Any:
        return self._jitted.trace(self.values, *inputs)


class JaxBackend(Backend):
    compiles_each_shape = True

    def begin_job(self, job: Job, threads: int | None) -> None:
        if os.environ.get(VISIBLE) in ("", "-1"):
            jax.config.update("jax_platforms", "cpu")  # or JAX prints a traceback of its search for a GPU
        if threads:
            os.environ.setdefault("PJRT_NPROC", str(threads))
        if threads == 1:
            jax.config.update("jax_cpu_enable_async_dispatch", False)  # no other core could take the work
        if job.scratch:
            programs.share_programs_in(job.scratch)
        initialise_without_compiling()

    def start(self) -> None:
        _canary_step()

    def gpu_problem(self) -> str | None:
        return None if jax.default_backend() == "gpu" else "it has no CUDA plugin that fits"

    def compiled_call(
        self, function: Callable[[Any], object], model: keras.Model, example: Nested[Tensor], *, any_batch_size: bool
    ) -> CompiledCall:
        pure, compiled = _Pure(function, model.variables), dict[int, Callable[..., list[jax.Array]]]()

        def run(x: Nested[Tensor]) -> list[Array]:
            rows = len(jax.tree.leaves(x)[0])
            if rows not in compiled:
                compiled[rows] = programs.compiled_for(pure.trace(x), calls=None)
            return [np.asarray(output) for output in compiled[rows](pure.values, x)]

        run(example)
        return CompiledCall(run, lambda: pure.assigns)

    def fingerprint(self, function: Callable[..., object], layer: object, inputs: list[keras.KerasTensor]) -> str:
        def like(tensor: keras.KerasTensor) -> object:
            shape = [size or _UNKNOWN_SIZES[axis > 0] for axis, size in enumerate(tensor.shape)]
            return jax.ShapeDtypeStruct(shape, tensor.dtype)

        pure = _Pure(function, getattr(layer, "variables", []))
        traced = pure.trace(*map(like, inputs))
        if pure.assigns or any("callback" in name for name, _ in programs.operations_in(traced.jaxpr.jaxpr)):
            raise HasEffects
        return digest((traced.lower().as_text(), [array_digest(np.asarray(own)) for own in traced.jaxpr.consts]))

    def obstacle(self, model: keras.Model) -> str | None:
        if not model.jit_compile or jax.config.jax_disable_jit:
            return "the model runs eagerly"
        return "Keras is set to use Flax NNX" if keras.config.is_nnx_enabled() else None

    def compile_pass(self, request: PassRequest) -> Pass:
        return JaxPass(request)

    def metric_reset(self, model: keras.Model) -> Callable[[], object]:
        model.reset_metrics()
        variables = model.metrics_variables
        starts = [variable.numpy() for variable in variables]
        new_starts = programs.compiled_for(jax.jit(lambda: starts).trace(), calls=1)  # one call for all of them
        return lambda: [variable.assign(start) for variable, start in zip(variables, new_starts(), strict=True)]

    def fit_steps(self, model: keras.Model) -> FitSteps:
        return _FitSteps(model)

    @contextmanager
    def canary(self, block: Array) -> Iterator[Callable[[], None]]:
        step = _canary_step()

        def one_round() -> None:
            x = start = _on_the_cpu(block)
            for _ in range(4):
                x = step(x, start)
            x.block_until_ready()

        yield one_round

    def watch_traces(self, on_trace: Callable[[str, float], None]) -> AbstractContextManager[object]:
        return programs.watched_compiles(on_trace)

    def around_gradients(self, action: Callable[[], None]) -> AbstractContextManager[object]:
        return before_each_call(keras.optimizers.Optimizer, "apply", action)


@cache
def _canary_step() -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Compile it now, so that no round is slowed by that."""
    step: Callable[[jax.Array, jax.Array], jax.Array] = jax.jit(lambda x, start: jnp.tanh(x * start + start))
    block = _on_the_cpu(np.zeros((32, 32), np.float32))
    step(block, block)
    return step


def _on_the_cpu(array: Array) -> jax.Array:
    is_allowed = "cpu" in (jax.config.jax_platforms or "cpu")  # by JAX_PLATFORMS
    return jax.device_put(array, jax.devices("cpu" if is_allowed else None)[0])


BACKEND = JaxBackend()
