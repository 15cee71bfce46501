"""The interface of `backends/base.py`, on PyTorch."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import keras
import torch
from torch.overrides import TorchFunctionMode

from nas_runner.compat.keras_hooks import before_each_call, layers_within, replaced_train_function
from nas_runner.compat.keras_torch import around_fetching, set_default_device
from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.isolation.base import Job
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends.base import Backend, CompiledCall, FitSteps, FitTimer, Tensor
from nas_runner.worker.backends.torch.passes import TorchPass
from nas_runner.worker.fit.fingerprints import CannotCompare
from nas_runner.worker.fit.passes import Pass, PassRequest
from nas_runner.worker.gpu_choice import TORCH_DEVICE


class _FitSteps(FitSteps):
    @contextmanager
    def timed_by(self, timer: FitTimer) -> Iterator[None]:
        def train_function(batches: list[object]) -> object:
            return timer.train_on(batches[0], lambda: self._step(batches[0]))

        with replaced_train_function(self.model, train_function):
            is_timed = self.model.train_function is train_function
            with around_fetching(self.model, lambda: timer.fetching(None)) if is_timed else nullcontext():
                yield

    def rehearsal(self, batch: object) -> Callable[[object], object]:
        return self._step

    def _step(self, batch: object) -> object:
        logs = self.train_function([batch])
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return logs


class _Watch(TorchFunctionMode):
    """Notes whether PyTorch is asked to compute."""

    has_computed = False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        self.has_computed |= isinstance(result, torch.Tensor)
        return result


class _Buffer:
    """A buffer of a PyTorch module, such as a running mean, with the methods of a Keras variable."""

    trainable = False

    def __init__(self, module: torch.nn.Module, name: str) -> None:
        self._module, self._name, buffer = module, name, module.get_buffer(name)
        self.shape, self.dtype = tuple(buffer.shape), str(buffer.dtype)

    def numpy(self) -> Array:
        return as_array(self._module.get_buffer(self._name))

    def assign(self, value: Array) -> None:
        with torch.no_grad():
            self._module.get_buffer(self._name).copy_(torch.tensor(value))


class TorchBackend(Backend):
    trainer = "loop"

    def import_ahead(self, load: Callable[[], None]) -> bool:
        """PyTorch's threads do not survive a fork, and what a space has made or learnt here lacks the trial's GPU."""
        with ExitStack() as stack:
            queries = [
                stack.enter_context(mock.patch.object(torch.cuda, name, wraps=getattr(torch.cuda, name)))
                for name in ("is_available", "device_count")
            ]
            watch = stack.enter_context(_Watch())
            may_fork = super().import_ahead(load)
        return may_fork and not watch.has_computed and not any(query.called for query in queries)

    def begin_job(self, job: Job, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        if TORCH_DEVICE not in os.environ:
            accelerator = torch.accelerator.current_accelerator(check_available=True)
            set_default_device(accelerator.type if accelerator else "cpu")

    def start(self) -> None:
        keras.ops.zeros(())

    def gpu_problem(self) -> str | None:
        if keras.ops.zeros(()).is_cuda:
            return None
        return "it finds no driver that fits" if torch.version.cuda else "it is a build without CUDA"

    def hidden_weights(self, model: keras.Model) -> list[keras.Variable]:
        modules = [own.module for own in layers_within(model) if isinstance(own, keras.layers.TorchModuleWrapper)]
        return [_Buffer(module, name) for module in modules for name, _ in module.named_buffers()]

    def random_state(self) -> list[Array]:
        """Dropout draws from these, unless it was given a seed."""
        on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        return [state.numpy() for state in (torch.get_rng_state(), *on_gpu)]

    def set_random_state(self, state: list[Array]) -> None:
        setters = [torch.set_rng_state, *([torch.cuda.set_rng_state] if torch.cuda.is_initialized() else [])]
        for set_state, values in zip(setters, state, strict=False):
            set_state(torch.tensor(values))

    def compiled_call(
        self, function: Callable[[Any], object], model: keras.Model, example: Nested[Tensor], *, any_batch_size: bool
    ) -> CompiledCall:
        def run(x: Nested[Tensor]) -> list[Array]:
            with torch.no_grad():
                return [as_array(output) for output in keras.tree.flatten(function(x))]

        return CompiledCall(run)

    def fingerprint(self, function: Callable[..., object], layer: object, inputs: list[keras.KerasTensor]) -> str:
        raise CannotCompare  # Python runs in each step, and may do something else each time

    def obstacle(self, model: keras.Model) -> str | None:
        return "the model is compiled with jit_compile" if model.jit_compile else None

    def compile_pass(self, request: PassRequest) -> Pass:
        return TorchPass(request)

    def fit_steps(self, model: keras.Model) -> FitSteps:
        return _FitSteps(model)

    @contextmanager
    def canary(self, block: Array) -> Iterator[Callable[[], None]]:
        def one_round() -> None:
            x = start = torch.tensor(block, device="cpu")
            for _ in range(4):
                x = torch.tanh(x * start + start)

        yield one_round

    def watch_traces(self, on_trace: Callable[[str, float], None]) -> AbstractContextManager[object]:
        return nullcontext()

    def around_gradients(self, action: Callable[[], None]) -> AbstractContextManager[object]:
        return before_each_call(torch.Tensor, "backward", action)


BACKEND = TorchBackend()
