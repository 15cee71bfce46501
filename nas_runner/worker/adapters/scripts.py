"""One trial of a script that calls `fit` itself."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.errors import UsageError
from nas_runner.protocol import MEASURES, Best, Ending, Finished
from nas_runner.worker.adapters.importing import Space
from nas_runner.worker.adapters.own_fit import OwnFit
from nas_runner.worker.fit.feeds import ArrayFeed, open_feeds
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.session import Session


def run_objective(space: Space, session: Session) -> Finished:
    """The score is what the objective returns, and the model is the last that it fitted, as it left it."""
    with OwnFit(session, None) as fit:
        result = space.captured.entry(session.trial)
    return session.finish(fit.model, Ending.COMPLETED, _scored(result, session, fit))


def run_tuner_fit(space: Space, session: Session) -> Finished:
    captured, objective = space.captured, session.task.objective
    hp = captured.hyperparameters(session.trial)
    model = captured.build(hp)
    positional, keywords = _fit_arguments(space, session)
    # A HyperModel's own `fit` may return a score that no epoch logs.
    judged = not captured.has_own_fit or objective.metric.removeprefix("val_") in _logged_by(model)
    with OwnFit(session, objective if judged else None) as fit:
        if captured.has_own_fit:
            result = captured.entry.fit(hp, model, *positional, **keywords)
        else:
            result = model.fit(*positional, **keywords)
    recorder = fit.recorder
    if isinstance(result, keras.callbacks.History) and recorder and recorder.best:
        fit.model.set_weights(recorder.best_weights)
        return session.finish(fit.model, recorder.ending, recorder.best)
    if isinstance(result, keras.callbacks.History):
        pick = max if objective.maximize else min
        result = {name: pick(values) for name, values in result.history.items()}
    if fit.model is None and isinstance(model, keras.Model) and model.built:
        session.admit(model, None)
        fit.model = model
    ending = recorder.ending if recorder else Ending.COMPLETED
    return session.finish(fit.model, ending, _scored(result, session, fit))


def _logged_by(model: Any) -> list[str]:
    config = (model.get_compile_config() if isinstance(model, keras.Model) else None) or {}
    return [
        "loss",
        *(
            m if isinstance(m, str) else m.get("config", {}).get("name")
            for m in config.get("metrics") or []
            if isinstance(m, str | dict)
        ),
    ]


def _fit_arguments(space: Space, session: Session) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The study's data if it has any, or else what the script gave to `tuner.search`."""
    task, captured = session.task, space.captured
    if task.partitions[1:]:
        raise UsageError("--folds is not supported for a HyperModel with its own fit. Leave it out.")
    manifest = Manifest.read(folder := partition_folder(task.data, task.partitions[0]))
    if manifest is None:
        return captured.search_arguments[0], {"epochs": task.epochs} | captured.search_keywords()
    feeds = open_feeds(folder, manifest, space, FitOptions(task.epochs), session.trial, task.seed)

    def given(feed: Any) -> Any:
        if not isinstance(feed, ArrayFeed):
            return feed
        return feed.batch(
            np.arange(feed.split.rows) if feed.subset is None else feed.subset, lambda array, rows: array[rows]
        )

    train, keywords = (
        given(feeds.train),
        captured.fit_options() | {"epochs": task.epochs, "validation_data": given(feeds.validation)},
    )
    if not isinstance(train, tuple):
        return (train,), keywords
    return train[:2], keywords | ({"sample_weight": train[2]} if train[2:] else {})


def _scored(result: Any, session: Session, fit: OwnFit) -> Best:
    names = [name for name in session.task.metrics if name not in MEASURES] or ["value"]
    if isinstance(result, dict) and not session.task.space.is_objective:
        if absent := [name for name in names if name not in result]:
            raise UsageError(f"fit() gave {', '.join(result) or 'nothing'}, but not '{absent[0]}'. Check --metric.")
        result = [result[name] for name in names]
    try:
        values = [float(value) for value in (result if isinstance(result, Sequence) else np.ravel(result))]
    except (TypeError, ValueError):
        raise TypeError(
            f"The objective must return a number, or one for each direction, but returned {result!r}."
        ) from None
    names = names if session.task.metrics else [f"value_{index}" for index in range(len(values))]
    if len(values) != len(names):
        raise UsageError(
            f"The objective returns {len(values)} values, but the study has {len(names)} directions for them. "
            "Give one --direction for each."
        )
    logs = getattr(getattr(fit.model, "history", None), "history", {})
    last = {name: float(series[-1]) for name, series in logs.items() if series and np.ndim(series[-1]) == 0}
    return Best(max(0, session.epochs_done - 1), values[0], last | dict(zip(names, values, strict=True)))
