"""The interface of `backends/base.py`, on TensorFlow."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from nas_runner.compat.keras_hooks import before_each_call, replaced_train_function
from nas_runner.compat.tf_functions import SIMPLE_EXECUTOR, direct_call, simple_executor, watched_traces
from nas_runner.compat.tf_iterators import close_iterators_promptly
from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.isolation.base import Job
from nas_runner.worker.backends.base import Backend, CompiledCall, FitSteps, FitTimer, HasEffects, Tensor
from nas_runner.worker.backends.tensorflow import passes
from nas_runner.worker.backends.tensorflow.data.source import DatasetSource
from nas_runner.worker.backends.tensorflow.executor import is_worth_optimising
from nas_runner.worker.backends.tensorflow.graphs import graph_digest, stateful_operations
from nas_runner.worker.backends.tensorflow.tensors import values_of
from nas_runner.worker.fit.passes import Pass, PassRequest
from nas_runner.worker.gpu_choice import VISIBLE
from nas_runner.worker.pipelines.base import Source
from nas_runner.worker.pipelines.iterables import IterableSource


class _FitSteps(FitSteps):
    def timed_by(self, timer: FitTimer) -> AbstractContextManager[object]:
        def train_function(iterator: Iterator[object]) -> object:
            with timer.fetching(iterator):
                batch = next(iterator)
            return timer.train_on(batch, lambda: self._step(batch))

        is_on_one_device = self.model.distribute_strategy.num_replicas_in_sync == 1
        return replaced_train_function(self.model, train_function) if is_on_one_device else nullcontext()

    def rehearsal(self, batch: object) -> Callable[[object], object]:
        # Handing a batch over costs a quarter of a tiny model's step, however fast its pipeline. That is no wait.
        ready = iter(tf.data.Dataset.from_tensors(batch).repeat())
        return lambda batch: (next(ready), self._step(batch))

    def _step(self, batch: object) -> object:
        logs = self.train_function(iter([batch]))
        if isinstance(logs, dict) and hasattr(logs.get("loss"), "numpy"):
            logs["loss"].numpy()  # a GPU works on until its result is asked for
        return logs


@contextmanager
def _unlogged() -> Iterator[None]:
    """Drop what native code writes to the standard error."""
    with os.fdopen(os.dup(2), "wb") as log, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(log.fileno(), 2)


class TensorFlowBackend(Backend):
    def begin_job(self, job: Job, threads: int | None) -> None:
        close_iterators_promptly()
        if threads:
            with suppress(RuntimeError):  # the runtime has started, and has fixed them
                tf.config.threading.set_intra_op_parallelism_threads(threads)
                tf.config.threading.set_inter_op_parallelism_threads(min(threads, 2))

    def start(self) -> None:
        if not os.environ.get(VISIBLE):  # the job has no GPU, and TensorFlow would log a CUDA error on finding none
            with _unlogged():
                tf.config.list_physical_devices()
        tf.zeros([])

    def end_job(self) -> None:
        for name, module in list(sys.modules.items()):
            if name.startswith("__autograph_generated_file"):
                with suppress(OSError):
                    Path(str(module.__file__)).unlink()

    def gpu_problem(self) -> str | None:
        if tf.config.list_physical_devices("GPU"):
            return None
        return "it finds no CUDA libraries that fit" if tf.test.is_built_with_cuda() else "it is a build without CUDA"

    def tensor(self, array: Array) -> Tensor:
        return tf.constant(array)

    def snapshot(self, variables: list[keras.Variable]) -> list[Array]:
        return values_of(variables)

    def compiled_call(
        self, function: Callable[[Any], object], model: keras.Model, example: Nested[Tensor], *, any_batch_size: bool
    ) -> CompiledCall:
        def flat(*tensors: tf.Tensor) -> object:
            return tf.nest.flatten(function(tf.nest.pack_sequence_as(example, list(tensors))))

        specs = [
            tf.TensorSpec((None, *own.shape[1:]) if any_batch_size else own.shape, own.dtype)
            for own in tf.nest.flatten(example)
        ]
        graph = tf.function(flat, autograph=False).get_concrete_function(*specs)
        call = direct_call(graph)
        return CompiledCall(
            lambda x: [output.numpy() for output in call(*tf.nest.flatten(x))],
            lambda: bool(stateful_operations(graph)),
        )

    def serving_call(
        self, function: Callable[[Any], object], model: keras.Model, example: Nested[Tensor]
    ) -> CompiledCall:
        if is_worth_optimising(model) or not SIMPLE_EXECUTOR.is_on():
            return super().serving_call(function, model, example)
        with simple_executor(""):
            call = super().serving_call(function, model, example)

        def run(x: Nested[Tensor]) -> list[Array]:
            with simple_executor(""):
                return call.run(x)

        return CompiledCall(run)

    def fingerprint(self, function: Callable[..., object], layer: object, inputs: list[keras.KerasTensor]) -> str:
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
        graph = tf.function(function, autograph=False).get_concrete_function(*specs)
        if stateful_operations(graph):
            raise HasEffects
        return graph_digest(graph)

    def obstacle(self, model: keras.Model) -> str | None:
        if tf.config.functions_run_eagerly():
            return "the model runs eagerly"
        if model.distribute_strategy is not tf.distribute.get_strategy() or tf.distribute.has_strategy():
            return "the model uses a distribution strategy"
        return None

    def compile_pass(self, request: PassRequest) -> Pass:
        return passes.compile_pass(request)

    def plain_pass(self, request: PassRequest) -> Pass:
        return passes.StepwisePass(request)

    def metric_reset(self, model: keras.Model) -> Callable[[], object]:
        return direct_call(tf.function(model.reset_metrics, autograph=False).get_concrete_function())

    def adopt(self, source: IterableSource) -> Source:
        return DatasetSource.reading(source)

    def fit_steps(self, model: keras.Model) -> FitSteps:
        return _FitSteps(model)

    @contextmanager
    def canary(self, block: Array) -> Iterator[Callable[[], None]]:
        def one_round() -> None:
            x = start = tf.constant(block)
            for _ in range(4):
                x = tf.tanh(tf.add(tf.multiply(x, start), start))

        with tf.device("CPU:0"):
            yield one_round

    def watch_traces(self, on_trace: Callable[[str, float], None]) -> AbstractContextManager[object]:
        return watched_traces(on_trace)

    def around_gradients(self, action: Callable[[], None]) -> AbstractContextManager[object]:
        return before_each_call(tf.GradientTape, "__enter__", action)


BACKEND = TensorFlowBackend()
