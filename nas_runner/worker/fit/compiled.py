"""Train in compiled epochs, with the callbacks and metrics of `Model.fit`."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Self

import keras

from nas_runner.data.nested import Array
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.base import Logs, StepObserver
from nas_runner.worker.fit.feeds import Feeds
from nas_runner.worker.fit.fingerprints import is_stock
from nas_runner.worker.fit.front import Fronts, Rest
from nas_runner.worker.fit.front_plan import Declined
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.passes import Pass, PassRequest, with_final_metrics


class CompiledTrainer:
    """Trains on arrays in the backend's passes, and calls callbacks in the order that `fit` does."""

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
        self.name = backend().trainer
        self._model, self._feeds, self._options, self._mark = model, feeds, options, mark
        self._fronts, self._shift = fronts, 0
        self._training: Pass | None = None
        self._validation: Pass | None = None
        self._forget_traces()
        if traces_now:
            self._training = self._compile_training(backend().compile_pass)
            self._validation = feeds.validation and backend().compile_pass(self._request(is_training=False))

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
            if own is None or feed is None or not own.feed_on(feed):
                return False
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
        self._training = self._training or self._compile_training(_late_pass)
        return self._training.run(epoch, call_seconds)

    def _validate(self, hooks: keras.callbacks.CallbackList, observer: StepObserver) -> Logs:
        self._model.stop_evaluating = False
        hooks.on_test_begin()
        self._reset_metrics()
        self._check_front()
        logs: Logs = {}
        self._validation = self._validation or _late_pass(self._request(is_training=False))
        for logs, _ in self._validation.run(0, observer.longest_silence):  # noqa: B007
            observer.on_validation_steps()
            if self._model.stop_evaluating:
                break
        logs = self._final(logs)
        hooks.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    def _may_be_changed(self) -> bool:
        return bool(self._shift) or not all(map(is_stock_callback, self._options.callbacks))

    def _check_front(self) -> None:
        """Go back to the whole model if a callback, or a script between two calls of `fit`, has changed its front."""
        if self._rest and self._may_be_changed() and self._rest.is_stale():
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

    def _compile_training(self, make: Callable[[PassRequest], Pass]) -> Pass:
        model = self._model
        build_optimizer(model)
        self._rest = self._fronts.rest_of(model, self._feeds) if self._fronts else None
        training = make(self._request(is_training=True))
        self._has_own_metrics = _has_own_metrics(model)  # which the first trace builds
        if not self._has_own_metrics:
            self._reset_metrics = backend().metric_reset(model)
        return training

    def _request(self, *, is_training: bool) -> PassRequest:
        feeds = self._rest.feeds if self._rest else self._feeds
        feed = feeds.train if is_training else feeds.validation
        return PassRequest(
            self._model,
            self._rest,
            feed,
            is_training,
            self._feeds.train,
            self._options.epochs,
            self._mark,
            self._may_be_changed,
        )

    def _final(self, logs: Logs) -> Logs:
        """Read a user's own metrics from Python after a pass, as `fit` does, since they may keep state there."""
        return with_final_metrics(logs, self._model) if self._has_own_metrics else logs


def _late_pass(request: PassRequest) -> Pass:
    """Make a pass once training has begun, when it is too late to hand over to `fit`."""
    try:
        return backend().compile_pass(request)
    except Exception:  # if the model is at fault, the plain pass will say so
        return backend().plain_pass(request)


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
        strategy = getattr(model, "distribute_strategy", None)  # which only TensorFlow's models have
        with strategy.scope() if strategy else nullcontext():
            optimizer.build(model.trainable_variables)
