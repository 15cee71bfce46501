"""Train through `Model.fit`, on the same batches as the compiled epoch would."""

import time

import keras
import numpy as np

from nas_runner.worker.fit.base import Logs, StepObserver
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds, keras_ready
from nas_runner.worker.fit.options import FitOptions


class FitTrainer:
    name = "fit"
    is_traced = False

    def __init__(self, model: keras.Model, feeds: Feeds, options: FitOptions, reason: str) -> None:
        self.reason: str | None = reason
        self._model, self._feeds, self._options = model, feeds, options

    def train(self, callbacks: list[keras.callbacks.Callback], observer: StepObserver, first_epoch: int) -> None:
        options, train, validation = self._options, self._feeds.train, self._feeds.validation
        arguments: dict[str, object] = {}
        if isinstance(train, ArrayFeed):
            train = _Batches(train, first_epoch)
        else:
            arguments |= {"class_weight": options.class_weight, "steps_per_epoch": options.steps_per_epoch}
        if isinstance(validation, ArrayFeed):
            validation = _Batches(validation, 0)
        else:
            arguments |= {"validation_steps": options.validation_steps}
        self._model.fit(
            train,
            validation_data=validation,
            validation_freq=options.validation_freq,
            epochs=options.epochs,
            initial_epoch=first_epoch,
            callbacks=[StepTimer(observer, train), *callbacks],
            shuffle=False,
            verbose=0,
            **arguments,
        )


class _Batches(keras.utils.PyDataset):
    def __init__(self, feed: ArrayFeed, epoch: int) -> None:
        super().__init__()
        self._feed = feed
        self.turn_to(epoch)

    def turn_to(self, epoch: int) -> None:
        self._order = self._feed.order(epoch)

    def __len__(self) -> int:
        return self._feed.steps

    def __getitem__(self, step: int) -> tuple[object, ...]:
        size = self._feed.batch_size
        rows = self._order[step * size : (step + 1) * size]
        return self._feed.batch(rows, lambda array, rows: keras_ready(array[rows]))


class StepTimer(keras.callbacks.Callback):
    """Times each step from the end of the one before, so that other callbacks' work is counted."""

    def __init__(self, observer: StepObserver, train: object) -> None:
        super().__init__()
        self._observer, self._train = observer, train

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if isinstance(self._train, _Batches):
            self._train.turn_to(epoch)
        self._since, self._steps = time.perf_counter(), 0

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        now, steps = time.perf_counter(), batch + 1 - self._steps
        self._observer.on_steps(np.full(steps, (now - self._since) / steps), logs or {})
        self._since, self._steps = time.perf_counter(), batch + 1

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._observer.on_validation_steps()
