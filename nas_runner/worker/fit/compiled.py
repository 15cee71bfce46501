"""Train in compiled epochs, with the callbacks and metrics of `Model.fit`."""

from collections.abc import Callable, Iterator
from typing import Self

import keras
import tensorflow as tf

from nas_runner.compat.tf_functions import direct_call
from nas_runner.data.nested import Array
from nas_runner.worker.fit.base import Logs, StepObserver
from nas_runner.worker.fit.compiled_pass import CompiledPass
from nas_runner.worker.fit.feeds import Feeds
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.xla import xla_pays


class CompiledTrainer:
    """Trains on arrays, and calls callbacks in the order that `fit` does."""

    name = "compiled"
    reason: str | None = None

    def __init__(self, model: keras.Model, feeds: Feeds, options: FitOptions, mark: Callable[[str], None]) -> None:
        self._model, self._feeds, self._options, self._mark = model, feeds, options, mark
        self._shift = 0
        self._trying_xla = not model.jit_compile and xla_pays(model, feeds.train, options.epochs)
        self._trace()

    def again(self, options: FitOptions, epochs_before: int) -> Self:
        """Get ready for another call of `fit` on the same arrays, which needs no new trace and gets new orders."""
        self._options, self._shift = options, epochs_before
        return self

    def train(self, callbacks: list[keras.callbacks.Callback], observer: StepObserver, first_epoch: int) -> None:
        model, epochs = self._model, self._options.epochs
        hooks = keras.callbacks.CallbackList(
            callbacks, model=model, verbose=0, epochs=epochs, steps=self._feeds.train.steps
        )
        model.stop_training = False
        hooks.on_train_begin()
        logs: Logs = {}
        for epoch in range(first_epoch, epochs):
            self._reset_metrics()
            hooks.on_epoch_begin(epoch)
            if model.train_function is not self._traced_beside:  # a callback has compiled the model anew
                self._trace()
            for logs, step_seconds in self._steps(self._shift + epoch):
                observer.on_steps(step_seconds, logs)
                if model.stop_training:
                    break
            if self._validation and self._options.validates_after(epoch):
                logs |= self._validate(self._validation, hooks, observer)
            hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        model.optimizer.finalize_variable_values(model.trainable_weights)
        hooks.on_train_end(logs)

    def _steps(self, epoch: int) -> Iterator[tuple[Logs, Array]]:
        steps = self._training.run(epoch)
        if self._trying_xla:
            self._trying_xla = False
            try:
                yield next(steps)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                # XLA failed in compiling, so nothing has changed.
                self._trace()
                steps = self._training.run(epoch)
        yield from steps

    def _validate(self, validation: CompiledPass, hooks: keras.callbacks.CallbackList, observer: StepObserver) -> Logs:
        self._model.stop_evaluating = False
        hooks.on_test_begin()
        self._reset_metrics()
        logs: Logs = {}
        for logs, _ in validation.run(0):  # noqa: B007
            observer.on_validation_steps()
            if self._model.stop_evaluating:
                break
        hooks.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    def _trace(self) -> None:
        model, feeds = self._model, self._feeds
        build_optimizer(model)
        self._training = CompiledPass(
            model,
            model.train_step,
            feeds.train,
            self._mark,
            stop_on_nan=True,
            xla=model.jit_compile or self._trying_xla,
        )
        self._validation = feeds.validation and CompiledPass(
            model, model.test_step, feeds.validation, self._mark, stop_on_nan=False, xla=model.jit_compile
        )
        self._reset_metrics = direct_call(tf.function(model.reset_metrics, autograph=False).get_concrete_function())
        model.make_train_function()  # which traces nothing until it is called
        self._traced_beside = model.train_function


def build_optimizer(model: keras.Model) -> None:
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and model.built and not optimizer.built:
        optimizer.build(model.trainable_variables)
