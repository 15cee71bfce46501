"""Train in compiled epochs, with the callbacks and metrics of `Model.fit`."""

from collections.abc import Callable, Iterator
from typing import Self

import keras
import tensorflow as tf

from nas_runner.compat.keras_hooks import layers_within
from nas_runner.compat.tf_functions import direct_call
from nas_runner.data.nested import Array
from nas_runner.worker.fit.base import Logs, StepObserver
from nas_runner.worker.fit.compiled_pass import CompiledPass, StepwisePass, plain_logs
from nas_runner.worker.fit.executor import is_known_to_branch, is_small_step
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds
from nas_runner.worker.fit.front import Fronts, Rest
from nas_runner.worker.fit.front_plan import Declined
from nas_runner.worker.fit.likeness import is_stock
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.xla import xla_pays
from nas_runner.worker.measure.model_stats import describe_model

Pass = CompiledPass | StepwisePass


class CompiledTrainer:
    """Trains on arrays, and calls callbacks in the order that `fit` does."""

    name = "compiled"
    reason: str | None = None

    def __init__(
        self,
        model: keras.Model,
        feeds: Feeds,
        options: FitOptions,
        mark: Callable[[str], None],
        fronts: Fronts | None = None,
        *,
        traces_now: bool = True,
    ) -> None:
        """Unless `traces_now`, each pass is traced when `fit` would trace it: after the callbacks have begun."""
        self._model, self._feeds, self._options, self._mark = model, feeds, options, mark
        self._fronts, self._shift = fronts, 0
        self._trying_xla = not model.jit_compile and xla_pays(model, feeds.train, options.epochs)
        self._training: Pass | None = None
        self._validation: Pass | None = None
        self._forget_traces()
        if traces_now:
            self._training = self._compile_training()
            self._validation = feeds.validation and self._compile_validation()

    @property
    def is_traced(self) -> bool:
        return self._training is not None

    def again(self, options: FitOptions, epochs_before: int) -> Self:
        """Get ready for another call of `fit` on the same arrays, which needs no new trace and gets new orders."""
        self._options, self._shift = options, epochs_before
        return self

    def feed_on(self, feeds: Feeds, options: FitOptions) -> bool:
        """Get ready to train on other arrays with the same trace. False if that would differ from a fresh trace."""
        source = feeds
        if self._rest:
            try:
                self._rest.feed_on(feeds)
            except Declined:
                return False
            source = self._rest.feeds
        for own, feed in ((self._training, source.train), (self._validation, source.validation)):
            if own is None and feed is None:
                continue
            if not isinstance(own, CompiledPass) or feed is None or not own.fits(feed) or own.has_own_randomness:
                return False
            own.feed_on(feed)
        self._feeds, self._options = feeds, options
        return not self._has_own_metrics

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
                self._forget_traces()
            self._check_front()
            for logs, step_seconds in self._steps(self._shift + epoch, observer.longest_silence):
                observer.on_steps(step_seconds, logs)
                if model.stop_training:
                    break
            logs = self._final(logs)
            if self._feeds.validation and (self._options.validates_after(epoch) or observer.is_out_of_time()):
                logs |= self._validate(hooks, observer)
            hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        model.optimizer.finalize_variable_values(model.trainable_weights)
        hooks.on_train_end(logs)

    def _steps(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        self._training = self._training or _or_stepwise(
            self._compile_training, self._model.train_step, self._feeds.train
        )
        steps = self._training.run(epoch, call_seconds)
        if self._trying_xla:
            self._trying_xla = False
            try:
                yield next(steps)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                # XLA failed in compiling, so nothing has changed.
                self._training = self._compile_training()
                steps = self._training.run(epoch, call_seconds)
        yield from steps

    def _validate(self, hooks: keras.callbacks.CallbackList, observer: StepObserver) -> Logs:
        self._model.stop_evaluating = False
        hooks.on_test_begin()
        self._reset_metrics()
        self._check_front()
        logs: Logs = {}
        self._validation = self._validation or _or_stepwise(
            self._compile_validation, self._model.test_step, self._feeds.validation
        )
        for logs, _ in self._validation.run(0, observer.longest_silence):  # noqa: B007
            observer.on_validation_steps()
            if self._model.stop_evaluating:
                break
        logs = self._final(logs)
        hooks.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    def _check_front(self) -> None:
        """Go back to the whole model if a callback, or a script between two calls of `fit`, has changed its front."""
        may_have_changed = self._shift or not all(map(is_stock_callback, self._options.callbacks))
        if self._rest and may_have_changed and self._rest.is_stale():
            self._fronts = None
            self._forget_traces()

    def _forget_traces(self) -> None:
        model = self._model
        self._training = self._validation = None
        self._rest: Rest | None = None
        self._has_own_metrics = _has_own_metrics(model)
        model.make_train_function()  # which traces nothing until it is called
        self._traced_beside = model.train_function
        self._reset_metrics: Callable[[], object] = model.reset_metrics

    def _compile_training(self) -> CompiledPass:
        model = self._model
        build_optimizer(model)
        xla = model.jit_compile or self._trying_xla
        self._rest = self._fronts.rest_of(model, self._feeds) if self._fronts else None
        step, feed = (self._rest or model).train_step, (self._rest.feeds if self._rest else self._feeds).train
        is_small = self._is_small() and not is_known_to_branch(model.optimizer)
        compiled = CompiledPass(model, step, feed, self._mark, stop_on_nan=True, xla=xla, is_small=is_small)
        self._has_own_metrics = _has_own_metrics(model)  # which the first trace builds
        if not self._has_own_metrics:
            self._reset_metrics = direct_call(tf.function(model.reset_metrics, autograph=False).get_concrete_function())
        return compiled

    def _compile_validation(self) -> CompiledPass:
        model, xla = self._model, self._model.jit_compile
        step, feed = (self._rest or model).test_step, (self._rest.feeds if self._rest else self._feeds).validation
        return CompiledPass(model, step, feed, self._mark, stop_on_nan=False, xla=xla, is_small=self._is_small())

    def _is_small(self) -> bool:
        batch_size = self._feeds.train.batch_size
        if self._rest:
            plan = self._rest.plan
            return is_small_step([step.operation for step in plan.rest], plan.rest_work, batch_size)
        return is_small_step(layers_within(self._model), describe_model(self._model).operations, batch_size)

    def _final(self, logs: Logs) -> Logs:
        """Read a user's own metrics from Python after a pass, as `fit` does, since they may keep state there."""
        if not self._has_own_metrics:
            return logs
        results = plain_logs(self._model.get_metrics_result())
        return results if results.keys() == logs.keys() else logs


def _or_stepwise(compile_pass: Callable[[], CompiledPass], step: Callable[[object], Logs], feed: ArrayFeed) -> Pass:
    """Compile a pass once training has begun, when it is too late to hand over to `fit`."""
    try:
        return compile_pass()
    except Exception:  # if the model is at fault, its first step will say so
        return StepwisePass(step, feed)


def _has_own_metrics(model: keras.Model) -> bool:
    metrics = list(model.metrics)
    for metric in metrics:  # which grows, since those of `compile` are held by one of Keras's
        metrics += [inner for inner in getattr(metric, "metrics", []) if inner not in metrics]
    owners = [*map(type, metrics), type(model).reset_metrics, type(model).get_metrics_result]
    return any(not owner.__module__.startswith("keras.") for owner in owners)


def is_stock_callback(callback: keras.callbacks.Callback) -> bool:
    """Say whether a callback is one of Keras's that runs no code of the user's on the model."""
    return is_stock(callback) and not isinstance(callback, keras.callbacks.LambdaCallback)


def build_optimizer(model: keras.Model) -> None:
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and model.built and not optimizer.built:
        optimizer.build(model.trainable_variables)
