"""Time the parts of each step under `fit`: fetching the batch, training on it, and the callbacks after it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import keras

from nas_runner.compat.keras_hooks import replaced_train_function
from nas_runner.protocol import Epoch
from nas_runner.worker.measure.sensors import Sensors


class FetchTimer:
    """Stands in for the model's train function."""

    _first_batch_seconds: float | None
    _stepped_at: float | None

    def __init__(self, model: keras.Model, sensors: Sensors) -> None:
        self._model, self._sensors = model, sensors
        self.batch_shapes: str | None = None  # of the first
        self._begin_epoch()
        model.make_train_function()
        self._step = model.train_function

    def __call__(self, iterator: Iterator[object]) -> object:
        began = time.perf_counter()
        self._sensors.between_steps_seconds += began - (self._stepped_at or began)
        try:
            batch = next(iterator)
        finally:
            fetched = time.perf_counter() - began
            self._fetch_seconds += fetched
            self._sensors.input_seconds += fetched
        if self._first_batch_seconds is None:
            self._first_batch_seconds = fetched
            self.batch_shapes = self.batch_shapes or str(
                [getattr(own, "shape", "") for own in keras.tree.flatten(batch)]
            )
        logs = self._train_on(batch)
        self._stepped_at = time.perf_counter()
        return logs

    def in_place(self) -> AbstractContextManager[None]:
        """Stand in for the model's train function, if that is Keras's own and takes one batch at a time."""
        model = self._model
        is_plain = model.steps_per_execution == 1 and model.distribute_strategy.num_replicas_in_sync == 1
        is_stock = getattr(self._step, "__module__", "").startswith("keras.")
        return replaced_train_function(model, self) if is_plain and is_stock else nullcontext()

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

    def _train_on(self, batch: object) -> object:
        return self._run(batch)

    def _run(self, batch: object) -> object:
        logs = self._step(iter([batch]))
        if isinstance(logs, dict) and hasattr(logs.get("loss"), "numpy"):
            logs["loss"].numpy()  # a GPU works on until its result is asked for
        return logs
