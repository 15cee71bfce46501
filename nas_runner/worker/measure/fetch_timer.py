"""Time the parts of each step under `fit`: fetching the batch, training on it, and the callbacks after it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import keras

from nas_runner.jobs.protocol import Epoch
from nas_runner.worker.backends import backend
from nas_runner.worker.measure.sensors import Sensors


class FetchTimer:
    """Stands between `fit` and each of its steps."""

    _first_batch_seconds: float | None
    _stepped_at: float | None

    def __init__(self, model: keras.Model, sensors: Sensors) -> None:
        self._model, self._sensors, self._fit_steps = model, sensors, backend().fit_steps(model)
        self.batch_shapes: str | None = None  # of the first
        self._begin_epoch()

    def in_place(self) -> AbstractContextManager[object]:
        return self._fit_steps.timed_by(self)

    @contextmanager
    def fetching(self, iterator: Iterator[object] | None) -> Iterator[None]:
        began = time.perf_counter()
        self._sensors.between_steps_seconds += began - (self._stepped_at or began)
        try:
            yield
        finally:
            fetched = time.perf_counter() - began
            self._fetch_seconds += fetched
            self._sensors.input_seconds += fetched
        if self._first_batch_seconds is None:
            self._first_batch_seconds = fetched

    def train_on(self, batch: object, step: Callable[[], object]) -> object:
        self.batch_shapes = self.batch_shapes or str([getattr(own, "shape", "") for own in keras.tree.flatten(batch)])
        result = step()
        self._stepped_at = time.perf_counter()
        return result

    def end_epoch(self, epoch: Epoch) -> Epoch:
        epoch = self.with_fetching(epoch)
        self._begin_epoch()
        return epoch

    def with_fetching(self, epoch: Epoch) -> Epoch:
        """Add the time spent fetching, which is the least that the model has waited."""
        fetching, first = self._fetch_seconds, self._first_batch_seconds
        if first is None:
            return epoch
        return replace(epoch, input_wait_seconds=fetching, fetch_seconds=fetching, first_batch_seconds=first)

    def _begin_epoch(self) -> None:
        self._fetch_seconds, self._stepped_at = 0.0, None
        self._first_batch_seconds = None
