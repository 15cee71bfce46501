"""Choose between two ways to train that compute the same: compiled epochs, and `Model.fit` for all else."""

from collections.abc import Callable, Iterable

import keras

from nas_runner.worker.backends import backend
from nas_runner.worker.exceptions import one_line
from nas_runner.worker.fit.base import Trainer
from nas_runner.worker.fit.compiled import CompiledTrainer, build_optimizer
from nas_runner.worker.fit.feeds import Feeds
from nas_runner.worker.fit.front import Fronts
from nas_runner.worker.fit.keras_fit import FitTrainer
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.passes import CannotCompile

_BATCH_HOOKS = [f"on_{kind}batch_{edge}" for kind in ("", "train_", "test_") for edge in ("begin", "end")]
_BEFORE_TRACING = ("set_model", "on_train_begin", "on_epoch_begin", "on_test_begin")
_FIT_METHODS = ("fit", "evaluate", "make_train_function", "make_test_function")


def choose_trainer(
    model: keras.Model,
    feeds: Feeds,
    options: FitOptions,
    mark: Callable[[str], None] = lambda _: None,
    fronts: Fronts | None = None,
) -> Trainer:
    found = try_compiling(model, feeds, options, mark, fronts)
    return FitTrainer(model, feeds, options, found) if isinstance(found, str) else found


def try_compiling(
    model: keras.Model, feeds: Feeds, options: FitOptions, mark: Callable[[str], None], fronts: Fronts | None
) -> CompiledTrainer | str:
    """Give the compiled trainer, or why there can be none. `mark` is told when tracing and compiling begin."""
    waits = may_change_model(options)
    if not waits:
        build_optimizer(model)
    try:
        reason = obstacle(model, feeds, options)
        return reason or CompiledTrainer(model, feeds, options, mark, fronts, traces_now=not waits)
    except CannotCompile as error:
        return str(error)
    except Exception as error:  # if the model is at fault, `fit` will say so in Keras's own words
        return f"the step could not be traced in a loop ({one_line(error)})"


def obstacle(model: keras.Model, feeds: Feeds, options: FitOptions) -> str | None:
    if not feeds.are_arrays:
        return "the data is a pipeline, not arrays"
    if model.run_eagerly:
        return "the model runs eagerly"
    if keras.distribution.distribution() is not None:
        return "the model is distributed over several devices"
    if reason := backend().obstacle(model):
        return reason
    if overridden := _overridden(model, keras.Model, _FIT_METHODS):
        return f"the model has its own {overridden}()"
    for callback in options.callbacks:
        hook = _overridden(callback, keras.callbacks.Callback, _BATCH_HOOKS)
        if hook and not _needs_no_batches(callback):
            return f"the callback {type(callback).__name__} has {hook}()"
    return None


def may_change_model(options: FitOptions) -> bool:
    """Say whether a callback runs code of the user's before `fit` would trace, as one that freezes a layer does."""
    for callback in options.callbacks:
        hooks = [getattr(callback, name) for name in _BEFORE_TRACING]
        if any(not str(getattr(hook, "__module__", "")).startswith("keras.") for hook in hooks):
            return True
    return False


def _overridden(instance: object, base: type, names: Iterable[str]) -> str | None:
    changed = (
        name for name in names if name in vars(instance) or getattr(type(instance), name) is not getattr(base, name)
    )
    return next(changed, None)


def _needs_no_batches(callback: keras.callbacks.Callback) -> bool:
    """Say whether this is one of Keras's own, whose batch hook is idle or does what the loop does anyway."""
    saves_by_epoch = type(callback) is keras.callbacks.ModelCheckpoint and callback.save_freq == "epoch"
    return saves_by_epoch or type(callback) is keras.callbacks.TerminateOnNaN
