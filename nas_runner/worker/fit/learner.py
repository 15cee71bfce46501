"""Train a model by the space's own method, such as boosting, in place of gradient descent."""

import time
from dataclasses import replace

import keras
import numpy as np

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import TrainerKind
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.base import Logs, StepObserver
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds, first_inputs
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.predictions import Predicted, activation_for, batches_of, scores_of

_OPTION = "'learner' in fit_options()"
_SCORED_ROWS = 256  # of those that it trains on, for each epoch's training loss


class LearnerTrainer:
    """Each pause of the learner ends an epoch. The Keras model itself is scored, so that no score rests on its word."""

    name: str = TrainerKind.LEARNER
    reason: str | None = None
    is_traced = True

    def __init__(self, model: keras.Model, feeds: Feeds, options: FitOptions) -> None:
        if not feeds.are_arrays:
            raise UsageError(f"{_OPTION} needs arrays, but the data is a pipeline. Pass --cache, or leave it out.")
        if len(keras.tree.flatten(feeds.train.split.y)) > 1:
            raise UsageError(f"{_OPTION} needs a model with one output. Leave it out.")
        self._model, self._feeds, self._options = model, feeds, options
        self._call = backend().compiled_call(model, model, first_inputs(feeds.train), any_batch_size=True)

    def predicted(self, purpose: str) -> Predicted:
        truth, outputs, weights = self._outputs(self._feeds.validation)
        return truth, as_array(activation_for(self._model, outputs.shape[-1])(outputs)), weights

    def train(self, callbacks: list[keras.callbacks.Callback], observer: StepObserver, first_epoch: int) -> None:
        model, feeds, epochs = self._model, self._feeds, self._options.epochs
        assert self._options.learner
        hooks = keras.callbacks.CallbackList(callbacks, model=model, verbose=0, epochs=epochs)
        model.stop_training = False
        hooks.on_train_begin()
        stored = feeds.train.in_stored_order()
        x, y, weights = _unpacked(next(batches_of(replace(stored, batch_size=stored.rows))))
        pauses = iter(self._options.learner(model, x, y, weights, first_epoch))
        scored = replace(stored, subset=np.sort(replace(stored, seed=0).order(0)[:_SCORED_ROWS]))
        logs: Logs = {}
        for epoch in range(first_epoch, epochs):
            hooks.on_epoch_begin(epoch)
            began = time.perf_counter()
            has_learned = next(pauses, pauses) is not pauses
            observer.on_steps(np.array([time.perf_counter() - began]), {})
            logs = scores_of(model, *self._outputs(scored))
            if feeds.validation:
                hooks.on_test_begin()
                validated = scores_of(model, *self._outputs(feeds.validation))
                hooks.on_test_end(validated)
                logs |= {f"val_{name}": value for name, value in validated.items()}
            model.stop_training |= not has_learned
            hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        hooks.on_train_end(logs)

    def _outputs(self, feed: ArrayFeed) -> Predicted:
        parts = []
        for x, y, weights in map(_unpacked, batches_of(feed)):
            (outputs,) = self._call.run(keras.tree.map_structure(backend().tensor, x))
            parts.append((y, outputs, weights))
        truth, outputs, weights = map(np.concatenate, zip(*parts, strict=True))
        return truth, outputs, weights


def _unpacked(batch: object) -> Predicted:
    x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    return x, y, np.ones(len(y)) if weights is None else np.reshape(weights, len(y))
