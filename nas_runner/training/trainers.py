"""Two ways to train that compute the same: compiled epochs, and `Model.fit` for all else."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from nas_runner.data.splits import Array
from nas_runner.training.compiled import CannotCompile, CompiledPass
from nas_runner.training.endings import one_line
from nas_runner.training.feeds import ArrayFeed, Feeds
from nas_runner.training.options import FitOptions
from nas_runner.training.private import direct_call
from nas_runner.training.xla import xla_pays

_BATCH_HOOKS = [f"on_{kind}batch_{edge}" for kind in ("", "train_", "test_") for edge in ("begin", "end")]
_FIT_METHODS = ("fit", "evaluate", "make_train_function", "make_test_function")


class StepObserver(Protocol):
    def on_steps(self, seconds: Array, logs: dict[str, Any]) -> None:
        """Training steps were taken. May raise to end the trial."""

    def on_validation_steps(self) -> None: ...


class Trainer(Protocol):
    name: str
    reason: str | None

    def train(self, callbacks: list[Any], observer: StepObserver, first_epoch: int) -> None: ...


def choose_trainer(
    model: Any, feeds: Feeds, options: FitOptions, mark: Callable[[str], None] = lambda _: None
) -> Trainer:
    found = try_compiling(model, feeds, options, mark)
    return FitTrainer(model, feeds, options, found) if isinstance(found, str) else found


def try_compiling(
    model: Any, feeds: Feeds, options: FitOptions, mark: Callable[[str], None]
) -> "CompiledTrainer | str":
    """The trainer, or the reason why there can be none. `mark` is told when tracing and compiling begin."""
    try:
        return obstacle(model, feeds, options) or CompiledTrainer(model, feeds, options, mark)
    except CannotCompile as error:
        return str(error)
    except Exception as error:  # if the model is at fault, `fit` will say so in Keras's own words
        return f"the step could not be traced in a loop ({one_line(error)})"


class CompiledTrainer:
    """Calls callbacks in the order that `fit` does."""

    name = "compiled"
    reason: str | None = None

    def __init__(self, model: Any, feeds: Feeds, options: FitOptions, mark: Callable[[str], None]) -> None:
        self._model, self._feeds, self._options, self._mark = model, feeds, options, mark
        self._shift = 0
        self._trying_xla = not model.jit_compile and xla_pays(model, feeds.train, options.epochs)
        self._trace()

    def again(self, options: FitOptions, epochs_before: int) -> Self:
        """For another call of `fit` on the same arrays, which needs no new trace and gets new orders."""
        self._options, self._shift = options, epochs_before
        return self

    def train(self, callbacks: list[Any], observer: StepObserver, first_epoch: int) -> None:
        model, epochs = self._model, self._options.epochs
        hooks = keras.callbacks.CallbackList(
            callbacks, model=model, verbose=0, epochs=epochs, steps=self._feeds.train.steps
        )
        model.stop_training = False
        hooks.on_train_begin()
        logs: dict[str, Any] = {}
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

    def _steps(self, epoch: int) -> Iterator[tuple[dict[str, Any], Array]]:
        steps = self._training.run(epoch)
        if self._trying_xla:
            self._trying_xla = False
            try:
                yield next(steps)
            except (
                tf.errors.InvalidArgumentError,
                tf.errors.UnimplementedError,
            ):  # in compiling, so nothing has changed
                self._trace()
                steps = self._training.run(epoch)
        yield from steps

    def _validate(self, validation: CompiledPass, hooks: Any, observer: StepObserver) -> dict[str, Any]:
        self._model.stop_evaluating = False
        hooks.on_test_begin()
        self._reset_metrics()
        logs: dict[str, Any] = {}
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


class FitTrainer:
    name = "fit"

    def __init__(self, model: Any, feeds: Feeds, options: FitOptions, reason: str) -> None:
        self.reason: str | None = reason
        self._model, self._feeds, self._options = model, feeds, options

    def train(self, callbacks: list[Any], observer: StepObserver, first_epoch: int) -> None:
        options, train, validation = self._options, self._feeds.train, self._feeds.validation
        arguments: dict[str, Any] = {}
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


def build_optimizer(model: Any) -> None:
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and model.built and not optimizer.built:
        optimizer.build(model.trainable_variables)


class _Batches(keras.utils.PyDataset):
    def __init__(self, feed: ArrayFeed, epoch: int) -> None:
        super().__init__()
        self._feed = feed
        self.turn_to(epoch)

    def turn_to(self, epoch: int) -> None:
        self._order = self._feed.order(epoch)

    def __len__(self) -> int:
        return self._feed.steps

    def __getitem__(self, step: int) -> tuple[Any, ...]:
        size = self._feed.batch_size
        rows = self._order[step * size : (step + 1) * size]
        return self._feed.batch(rows, lambda array, rows: _keras_ready(array[rows]))


class StepTimer(keras.callbacks.Callback):
    """Times each step from the end of the one before, so that other callbacks' work is counted."""

    def __init__(self, observer: StepObserver, train: Any) -> None:
        super().__init__()
        self._observer, self._train = observer, train

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if isinstance(self._train, _Batches):
            self._train.turn_to(epoch)
        self._since, self._steps = time.perf_counter(), 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now, steps = time.perf_counter(), batch + 1 - self._steps
        self._observer.on_steps(np.full(steps, (now - self._since) / steps), logs or {})
        self._since, self._steps = time.perf_counter(), batch + 1

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._observer.on_validation_steps()


def _keras_ready(array: Array) -> Any:
    return tf.constant(array) if array.dtype.kind in "US" else np.asarray(array)


def obstacle(model: Any, feeds: Feeds, options: FitOptions) -> str | None:
    if not all(isinstance(feed, ArrayFeed) for feed in (feeds.train, feeds.validation) if feed is not None):
        return "the data is a pipeline, not arrays"
    if model.run_eagerly or tf.config.functions_run_eagerly():
        return "the model runs eagerly"
    if model.distribute_strategy is not tf.distribute.get_strategy() or tf.distribute.has_strategy():
        return "the model uses a distribution strategy"
    if overridden := _overridden(model, keras.Model, _FIT_METHODS):
        return f"the model has its own {overridden}()"
    for callback in options.callbacks:
        if (hook := _overridden(callback, keras.callbacks.Callback, _BATCH_HOOKS)) and not _needs_no_batches(callback):
            return f"the callback {type(callback).__name__} has {hook}()"
    return None


def _overridden(instance: Any, base: type, names: Any) -> str | None:
    changed = (
        name for name in names if name in vars(instance) or getattr(type(instance), name) is not getattr(base, name)
    )
    return next(changed, None)


def _needs_no_batches(callback: Any) -> bool:
    """Keras's own callbacks that have a batch hook, but leave it idle or do what the loop does anyway."""
    saves_by_epoch = type(callback) is keras.callbacks.ModelCheckpoint and callback.save_freq == "epoch"
    return saves_by_epoch or type(callback) is keras.callbacks.TerminateOnNaN
