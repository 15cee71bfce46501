"""A pass on PyTorch: a plain loop over the model's own step, without the loader and the callbacks of `fit`."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import torch

from nas_runner.compat.keras_hooks import build_for_batch
from nas_runner.data.nested import Array
from nas_runner.worker.arrays import fit_on_gpu, in_float_type
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.feeds import ArrayFeed
from nas_runner.worker.fit.passes import PassInRuns, PassRequest


class TorchPass(PassInRuns):
    def __init__(self, request: PassRequest) -> None:
        super().__init__(request)
        first = request.training_feed
        build_for_batch(self._model, first.batch(first.order(0)[:1], _from_memory))
        self.feed_on(request.feed)

    def feed_on(self, feed: ArrayFeed) -> bool:
        self._feed, self._gather = feed, _gatherer(feed)
        return True

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        self._model.train(self._request.is_training)  # for the modules of PyTorch's own within it
        try:
            yield from super().run(epoch, call_seconds)
        finally:
            self._model.eval()

    def _take_steps(self, rows: Array) -> Logs:
        step, size = self._request.step, self._feed.batch_size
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
