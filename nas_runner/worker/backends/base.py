"""What the runner asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import keras

from nas_runner.compat.runtimes import runtime_may_be_started
from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.isolation.base import Job
from nas_runner.worker.fit.passes import Pass, PassRequest
from nas_runner.worker.pipelines.base import Source
from nas_runner.worker.pipelines.iterables import IterableSource

Tensor: TypeAlias = Any  # the backend's own


class HasEffects(Exception):
    """A function draws random numbers, or changes a state."""


@dataclass(frozen=True)
class CompiledCall:
    run: Callable[[Nested[Tensor]], list[Array]]  # gives the function's outputs, once the device has finished
    has_effects: Callable[[], bool] = lambda: False


class FitTimer(Protocol):
    def fetching(self, iterator: Iterator[object] | None) -> AbstractContextManager[None]: ...

    def train_on(self, batch: object, step: Callable[[], object]) -> Any: ...


class FitSteps(ABC):
    """The steps of Keras's own `fit`, which each backend feeds in its own way."""

    def __init__(self, model: keras.Model) -> None:
        model.make_train_function()
        self.model, self.train_function = model, model.train_function

    @abstractmethod
    def timed_by(self, timer: FitTimer) -> AbstractContextManager[object]:
        """Have `fit` fetch each batch, and train on it, through the timer."""

    @abstractmethod
    def rehearsal(self, batch: object) -> Callable[[object], object]:
        """Give a function that takes a step between two epochs, on a batch like this one. It may change the model."""


class Backend(ABC):
    # Starting

    def import_ahead(self, load: Callable[[], None]) -> bool:
        """Import a space in the template, and say whether that may still be forked."""
        load()
        return not runtime_may_be_started(keras.config.backend())

    @abstractmethod
    def begin_job(self, job: Job, threads: int | None) -> None:
        """Choose the device and the threads, before the space is imported. None leaves the threads alone."""

    @abstractmethod
    def start(self) -> None:
        """Start the runtime, which is no part of the user's build."""

    def end_job(self) -> None:  # noqa: B027
        """Clear up what the library would as Python exits. A worker is killed before that."""

    @abstractmethod
    def gpu_problem(self) -> str | None:
        """Say why this process computes on no GPU, or give None if it has one."""

    # Tensors

    def tensor(self, array: Array) -> Tensor:
        return keras.ops.convert_to_tensor(array)

    def snapshot(self, variables: list[keras.Variable]) -> list[Array]:
        """Give the variables' values, which later training leaves alone. `np.asarray` can read each."""
        return [variable.numpy() for variable in variables]

    def hidden_weights(self, model: keras.Model) -> list[keras.Variable]:
        """List what a model learns in tensors that Keras does not know of. Each can be read and assigned."""
        return []

    def random_state(self) -> list[Array]:
        """Give the state of the generators that layers draw from, and that no variable holds."""
        return []

    def set_random_state(self, state: list[Array]) -> None:  # noqa: B027
        pass

    # Compiling

    compiles_each_shape = False  # of a batch, and each operation that is not in a compiled call

    @abstractmethod
    def compiled_call(
        self, function: Callable[[Any], object], model: keras.Model, example: Nested[Tensor], *, any_batch_size: bool
    ) -> CompiledCall:
        """Compile a function of inputs like `example`, which may read the model's variables."""

    def serving_call(
        self, function: Callable[[Any], object], model: keras.Model, example: Nested[Tensor]
    ) -> CompiledCall:
        """Compile a function that a caller is waiting for, for batches of any size."""
        return self.compiled_call(function, model, example, any_batch_size=True)

    @abstractmethod
    def fingerprint(self, function: Callable[..., object], layer: object, inputs: list[keras.KerasTensor]) -> str:
        """Hash what a call of a user's layer computes, or raise `HasEffects` or `CannotCompare`."""

    # Training

    trainer = "compiled"  # the name of a trainer that runs its passes

    @abstractmethod
    def obstacle(self, model: keras.Model) -> str | None:
        """Say why this model must train through `fit`, if it must."""

    @abstractmethod
    def compile_pass(self, request: PassRequest) -> Pass:
        """Make the quickest pass over arrays that computes what `fit` does."""

    def plain_pass(self, request: PassRequest) -> Pass:
        """Make a pass once `compile_pass` has failed, and it is too late to hand over to `fit`."""
        return self.compile_pass(request)

    def metric_reset(self, model: keras.Model) -> Callable[[], object]:
        """Give the quickest way to reset a model's metrics, which are all Keras's own."""
        reset: Callable[[], object] = model.reset_metrics
        return reset

    def adopt(self, source: IterableSource) -> Source:
        """Give the source through which this backend is best fed by a user's Python code."""
        return source

    # Measuring

    @abstractmethod
    def fit_steps(self, model: keras.Model) -> FitSteps: ...

    @abstractmethod
    def canary(self, block: Array) -> AbstractContextManager[Callable[[], None]]:
        """Give a round of operations on the CPU that is too small to be shared among threads.

        Stored timings rest on it: do not change it.
        """

    @abstractmethod
    def watch_traces(self, on_trace: Callable[[str, float], None]) -> AbstractContextManager[object]:
        """Report the name and the seconds of each function that is traced or compiled."""

    @abstractmethod
    def around_gradients(self, action: Callable[[], None]) -> AbstractContextManager[object]:
        """Call `action` in each training step, which is how a hand-written loop shows itself."""
