"""Stand in for `Model.fit` while a script's trial runs: time it, checkpoint it, and compile it where that serves."""

import inspect
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

import keras
import numpy as np

from nas_runner.compat.keras_hooks import KERAS_FIT, replaced_fit
from nas_runner.compat.script_searches import Arguments
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array
from nas_runner.data.splits import Split, checked_split
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Ending, Objective
from nas_runner.utils.seeds import derive_seed
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends import backend
from nas_runner.worker.fit.base import StepObserver, Trainer
from nas_runner.worker.fit.choose import obstacle, try_compiling
from nas_runner.worker.fit.compiled import CompiledTrainer
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds
from nas_runner.worker.fit.keras_fit import StepTimer
from nas_runner.worker.fit.metrics import Units
from nas_runner.worker.fit.options import FitOptions, checked_options
from nas_runner.worker.fit.recorder import Recorder
from nas_runner.worker.fit.weights import weighted
from nas_runner.worker.pipelines.opening import source_given_to_fit
from nas_runner.worker.session import Session


class OwnFit:
    """Takes a script's calls of `fit`. `model` is that of the last one.

    With an `objective`, each call's best epoch is noted. `data` is the study's, if the script is given that.
    """

    def __init__(
        self,
        session: Session,
        objective: Objective | None,
        data: Manifest | None = None,
        *,
        may_lack_objective: bool = False,
    ) -> None:
        self.model: keras.Model | None = None
        self.recorders: list[Recorder] = []
        self._session, self._objective, self._data = session, objective, data
        self._may_lack_objective = may_lack_objective
        self._compiled: tuple[object, CompiledTrainer] | None = None
        self._fitting = False

    @property
    def ending(self) -> Ending | None:
        """Why the trial should train no further model, if it should not."""
        endings = (recorder.ending for recorder in self.recorders)
        return next((ending for ending in endings if ending in (Ending.PRUNED, Ending.TIME_UP)), None)

    @contextmanager
    def in_place_of_keras(self) -> Iterator[None]:
        supervisor = self._session.supervisor

        def fit(model: keras.Model, *positional: object, **keywords: object) -> object:
            if self._fitting or not model.compiled:
                return KERAS_FIT(model, *positional, **keywords)
            bound = inspect.signature(KERAS_FIT).bind(model, *positional, **keywords)
            self._fitting = True
            try:
                return self._fit(model, dict(list(bound.arguments.items())[1:]))
            finally:
                self._fitting = False
                supervisor.enter("build")  # the script's own work

        def note_own_loop() -> None:
            if not self._fitting and supervisor.phase == "build":
                supervisor.enter("training", "steady steps")

        with replaced_fit(fit), backend().around_gradients(note_own_loop):
            yield

    def _fit(self, model: keras.Model, arguments: Arguments) -> keras.callbacks.History:
        session, task, x = self._session, self._session.task, arguments.get("x")
        given = {field.name: arguments[field.name] for field in fields(FitOptions) if field.name in arguments}
        if self._data is None:
            given.setdefault("epochs", 1)  # as in Keras
        options = checked_options(given, task.epochs, task.epochs_are_default)
        session.supervisor.enter("data", "open data")
        feeds = _array_feeds(arguments, options, derive_seed(task.seed, session.epochs_done))
        pipeline = source_given_to_fit(x)
        if model is not self.model and (feeds or model.built or pipeline):
            session.admit(model, feeds.train if feeds else x)
        session.supervisor.enter("trace")
        with session.sensors.span():
            found = self._compile(model, feeds, options) if feeds else "the data is not plain arrays"
        trainer: Trainer = _KerasFit(model, arguments, options, found) if isinstance(found, str) else found
        validation = arguments.get("validation_data")
        self.model, first = model, arguments.get("initial_epoch", 0)
        recorder = session.train(
            model,
            trainer,
            options,
            feeds or Feeds(x, validation if source_given_to_fit(validation) else None, pipeline),
            self._objective,
            initial_epoch=first,
            units=Units(self._data, session.task.data),
            may_lack_objective=self._may_lack_objective,
        )
        if self._objective:
            self.recorders.append(recorder)
        return model.history

    def _compile(self, model: keras.Model, feeds: Feeds, options: FitOptions) -> CompiledTrainer | str:
        key = [_identity(feed) for feed in (feeds.train, feeds.validation) if feed]
        if model is self.model:
            if self._compiled and self._compiled[0] == key:
                return obstacle(model, feeds, options) or self._compiled[1].again(options, self._session.epochs_done)
            return "fit is called again with other data"
        found = try_compiling(model, feeds, options, self._session.supervisor.mark, self._session.fronts)
        self._compiled = None if isinstance(found, str) else (key, found)
        return found


@dataclass
class _KerasFit:
    model: keras.Model
    arguments: Arguments
    options: FitOptions
    reason: str | None
    name: str = "fit"
    is_traced: bool = False

    def train(self, callbacks: list[keras.callbacks.Callback], observer: StepObserver, first_epoch: int) -> None:
        ours = {"callbacks": [StepTimer(observer, None), *callbacks], "initial_epoch": first_epoch, "verbose": 0}
        KERAS_FIT(self.model, **self.arguments | ours | {"epochs": self.options.epochs})


def _array_feeds(arguments: Arguments, options: FitOptions, seed: int) -> Feeds | None:
    """Make feeds of the arguments of `fit`, or give None if they mean more to Keras than a pass over arrays."""
    train = _split((arguments.get("x"), arguments.get("y"), arguments.get("sample_weight")))
    given, share = arguments.get("validation_data"), arguments.get("validation_split")
    validation = None if given is None else _split(given)
    if train is None or (given is not None and validation is None):
        return None
    if options.steps_per_epoch or options.validation_steps:
        return None
    if given is None and share:
        edge = math.floor(train.rows * (1 - share))
        if not 0 < edge < train.rows:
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


def _split(given: object) -> Split[Array] | None:
    if not isinstance(given, tuple | list):
        return None
    parts = keras.tree.flatten(given)
    if not all(
        part is None or isinstance(part, np.ndarray) or keras.ops.is_tensor(part) or hasattr(part, "iloc")
        for part in parts
    ):
        return None
    try:
        split = checked_split(keras.tree.map_structure(_as_array, list(given)), "train")
    except UsageError:
        return None
    return split if all(array.dtype.kind in "biuf" for array in split.leaves) else None


def _as_array(part: object) -> Array | None:
    """Make an array as Keras does, which gives a pandas Series an axis of its own."""
    if part is None:
        return None
    array = as_array(part)
    return array.reshape(len(array), -1) if hasattr(part, "iloc") else array


def _identity(feed: ArrayFeed) -> object:
    """Sum up a feed's content, since a script may change its arrays in place between two calls."""
    contents = [(array.shape, zlib.crc32(np.ascontiguousarray(array).data)) for array in feed.split.leaves]
    return feed.batch_size, feed.seed is None, contents
