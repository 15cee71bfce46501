"""A pass on PyTorch: a plain loop over the model's own step, which is replayed if it is small."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import torch

from nas_runner.compat.keras_hooks import build_for_batch
from nas_runner.compat.torch_operations import STEP_REPLAY
from nas_runner.data.nested import Array
from nas_runner.worker.arrays import fit_on_gpu, in_float_type
from nas_runner.worker.backends.torch.replay import Replayed, Step
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.feeds import ArrayFeed
from nas_runner.worker.fit.passes import PassInRuns, PassRequest
from nas_runner.worker.measure.model_stats import describe_model

_MOST_WORK_A_STEP = 2e8  # multiplications. A larger step gains little, and a replay frees no tensor until it ends
_FEWEST_REPLAYED = 16  # steps, which repay the recording and its check


class TorchPass(PassInRuns):
    def __init__(self, request: PassRequest) -> None:
        super().__init__(request)
        first = request.training_feed
        build_for_batch(self._model, first.batch(first.order(0)[:1], _from_memory))
        work = request.rest.plan.rest_work if request.rest else describe_model(self._model).operations
        self._is_small = work is not None and work * request.feed.batch_size <= _MOST_WORK_A_STEP
        self.feed_on(request.feed)

    def feed_on(self, feed: ArrayFeed) -> bool:
        self._feed, self._gather = feed, _gatherer(feed)
        self._step = self._new_step(feed.steps * self._request.epochs)
        return True

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        if self._request.may_be_changed():  # in a way that `fit` would follow at once, and a recording would not
            self._step = self._new_step(self._feed.steps)
        self._model.train(self._request.is_training)  # for the modules of PyTorch's own within it
        try:
            yield from super().run(epoch, call_seconds)
        finally:
            self._model.eval()

    def _new_step(self, calls: int) -> Step:
        is_worth_it = self._is_small and calls >= _FEWEST_REPLAYED and STEP_REPLAY.is_on()
        return Replayed(self._request.step) if is_worth_it else self._request.step

    def _take_steps(self, rows: Array) -> Logs:
        step, size = self._step, self._feed.batch_size
        with torch.set_grad_enabled(self._request.is_training):
            for start in range(0, len(rows), size):
                logs: Logs = step(self._gather(rows[start : start + size]))
        return logs


def _gatherer(feed: ArrayFeed) -> Callable[[Array], object]:
    """Give what makes a batch of some rows: on the GPU if the arrays fit there, and else from their shared memory."""
    if not (keras.ops.zeros(()).is_cuda and fit_on_gpu(feed.split.leaves)):
        return lambda rows: feed.batch(rows, _from_memory)
    on_device = feed.split.map(_as_tensor)
    return lambda rows: feed.batch(rows, _from_device, on_device)


def _from_memory(array: Array, rows: Array) -> object:
    return _as_tensor(np.asarray(array)[rows])


def _as_tensor(array: Array) -> torch.Tensor:
    array = in_float_type(array)
    return keras.ops.convert_to_tensor(array, array.dtype.name if array.dtype.kind == "f" else None)


def _from_device(tensor: torch.Tensor, rows: Array) -> torch.Tensor:
    return tensor[torch.from_numpy(rows).to(tensor.device, non_blocking=True)]  # or it waits for the steps before
