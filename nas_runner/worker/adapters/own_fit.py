"""Stand in for `Model.fit` while a script's trial runs: time it, checkpoint it, and compile it where that serves."""

import functools
import inspect
import math
import zlib
from dataclasses import dataclass, fields
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from nas_runner.data.splits import Split, checked_split, leaves
from nas_runner.errors import UsageError
from nas_runner.protocol import Objective
from nas_runner.utils.seeds import derive_seed
from nas_runner.worker.fit.base import StepObserver, Trainer
from nas_runner.worker.fit.choose import obstacle, try_compiling
from nas_runner.worker.fit.compiled import CompiledTrainer
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds, weighted
from nas_runner.worker.fit.keras_fit import StepTimer
from nas_runner.worker.fit.options import FitOptions, checked_options
from nas_runner.worker.fit.recorder import Recorder
from nas_runner.worker.pipelines.sources import Source
from nas_runner.worker.session import Session

_KERAS_FIT = keras.Model.fit


class OwnFit:
    """`model` and `recorder` are those of the last call."""

    def __init__(self, session: Session, objective: Objective | None) -> None:
        self.model: Any = None
        self.recorder: Recorder | None = None
        self._session, self._objective = session, objective
        self._compiled: tuple[Any, CompiledTrainer] | None = None
        self._fitting = False

    def __enter__(self) -> Self:
        @functools.wraps(_KERAS_FIT)
        def fit(model: Any, *positional: Any, **keywords: Any) -> Any:
            if self._fitting or not model.compiled:
                return _KERAS_FIT(model, *positional, **keywords)
            bound = inspect.signature(_KERAS_FIT).bind(model, *positional, **keywords)
            self._fitting = True
            try:
                return self._fit(model, dict(list(bound.arguments.items())[1:]))
            finally:
                self._fitting = False
                self._session.supervisor.enter("build")  # the script's own work

        keras.Model.fit = fit
        return self

    def __exit__(self, *_: object) -> None:
        del keras.Model.fit

    def _fit(self, model: Any, arguments: dict[str, Any]) -> Any:
        session, task, x = self._session, self._session.task, arguments.get("x")
        given = {"epochs": 1} | {f.name: arguments[f.name] for f in fields(FitOptions) if f.name in arguments}
        options = checked_options(given, task.epochs, epochs_are_default=task.epochs_are_default)
        session.supervisor.enter("data", "open data")
        feeds = _array_feeds(arguments, options, derive_seed(task.seed, session.epochs_done))
        if model is not self.model and (feeds or model.built or isinstance(x, tf.data.Dataset)):
            session.admit(model, feeds.train if feeds else x)
        session.supervisor.enter("trace")
        with session.sensors.span():
            found = self._compile(model, feeds, options) if feeds else "the data is not plain arrays"
        trainer: Trainer = _KerasFit(model, arguments, options, found) if isinstance(found, str) else found
        pipeline = Source("fit", x, True, False, True) if isinstance(x, tf.data.Dataset) else None
        self.model, first = model, arguments.get("initial_epoch", 0)
        self.recorder = session.train(model, trainer, options, pipeline, self._objective, initial_epoch=first)
        return model.history

    def _compile(self, model: Any, feeds: Feeds, options: FitOptions) -> CompiledTrainer | str:
        key = [_identity(feed) for feed in (feeds.train, feeds.validation) if feed]
        if model is self.model:
            if self._compiled and self._compiled[0] == key:
                return obstacle(model, feeds, options) or self._compiled[1].again(options, self._session.epochs_done)
            return "fit is called again with other data"
        found = try_compiling(model, feeds, options, self._session.supervisor.mark)
        self._compiled = None if isinstance(found, str) else (key, found)
        return found


@dataclass
class _KerasFit:
    model: Any
    arguments: dict[str, Any]
    options: FitOptions
    reason: str | None
    name: str = "fit"

    def train(self, callbacks: list[Any], observer: StepObserver, first_epoch: int) -> None:
        ours = {"callbacks": [StepTimer(observer, None), *callbacks], "initial_epoch": first_epoch, "verbose": 0}
        _KERAS_FIT(self.model, **self.arguments | ours | {"epochs": self.options.epochs})


def _array_feeds(arguments: dict[str, Any], options: FitOptions, seed: int) -> Feeds | None:
    """None if these arguments mean more to Keras than a pass over arrays."""
    train = _split((arguments.get("x"), arguments.get("y"), arguments.get("sample_weight")))
    given = arguments.get("validation_data")
    validation = None if given is None else _split(given)
    if (
        train is None
        or (given is not None and validation is None)
        or options.steps_per_epoch
        or options.validation_steps
    ):
        return None
    if given is None and (share := arguments.get("validation_split")):
        if not 0 < (edge := math.floor(train.rows * (1 - share))) < train.rows:
            return None
        train, validation = train.map(lambda array: array[:edge]), train.map(lambda array: array[edge:])
    try:
        train, validation = weighted(train, options.class_weight), validation and weighted(validation, None)
    except UsageError:
        return None
    return Feeds(
        ArrayFeed(train, options.batch_size, seed if options.shuffle else None),
        validation and ArrayFeed(validation, options.validation_batch_size or options.batch_size),
    )


def _split(given: Any) -> Split | None:
    if not isinstance(given, tuple | list):
        return None
    parts = keras.tree.flatten(given)
    if not all(part is None or isinstance(part, np.ndarray | tf.Tensor) or hasattr(part, "iloc") for part in parts):
        return None
    try:
        split = checked_split(keras.tree.map_structure(_as_array, list(given)), "train")
    except UsageError:
        return None
    return split if all(array.dtype.kind in "biuf" for part in split for array in leaves(part)) else None


def _as_array(part: Any) -> Any:
    """Keras gives a pandas Series an axis of its own."""
    if part is None:
        return None
    return np.asarray(part).reshape(len(part), -1) if hasattr(part, "iloc") else np.asarray(part)


def _identity(feed: ArrayFeed) -> Any:
    """A script may shuffle or change its arrays in place between two calls."""
    arrays = [array for part in feed.split for array in leaves(part)]
    return feed.batch_size, feed.seed is None, [(a.shape, zlib.crc32(np.ascontiguousarray(a).data)) for a in arrays]
