"""A KerasTuner script. On the study's data it trains as a native space does, unless it has a `fit` of its own."""

import copy
import inspect
import logging
import re
from contextlib import nullcontext

import keras
import numpy as np

from nas_runner.compat.script_searches import SCRIPT_SEARCH, Arguments, TunerCalls, recording_tuner
from nas_runner.data.container import Spec
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.errors import UsageError
from nas_runner.protocol import Ending, Finished, Script
from nas_runner.spaces.code import code_of
from nas_runner.worker.adapters.hyperparameters import Hyperparameters
from nas_runner.worker.adapters.native import NativeSpace
from nas_runner.worker.adapters.own_fit import OwnFit
from nas_runner.worker.adapters.scripts import find_entry, runs_as_main, scored
from nas_runner.worker.fit.feeds import ArrayFeed, Feed, open_feeds
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.session import Session
from nas_runner.worker.user_functions import function_in

_SAMPLERS = {
    "RandomSearch": "random",
    "Hyperband": "random",
    "BayesianOptimization": "tpe",
    "GridSearch": "brute-force",
}
_REFUSED = ("optimizer", "loss", "metrics", "distribution_strategy")
_ABOUT_THE_DATA = ("x", "y", "sample_weight", "validation_data", "validation_split", "initial_epoch")
_log = logging.getLogger("nas_runner")


class TunerScript(NativeSpace):
    def run_trial(self, session: Session) -> Finished:
        own_fit = getattr(self._hypermodel, "fit", None)
        if own_fit and own_fit.__module__.startswith("keras_tuner"):
            own_fit = None
        if own_fit is None and session.task.data.exists():
            return super().run_trial(session)
        objective, hp = session.task.objective, self._hyperparameters(session.trial)
        model = self._build_with(hp)
        positional, keywords = self._fit_arguments(session)
        # A HyperModel's own `fit` may return a score that no epoch logs.
        is_logged = own_fit is None or objective.metric.removeprefix("val_") in _logged_by(model)
        fit = OwnFit(session, objective if is_logged else None)
        with fit.in_place_of_keras():
            result = own_fit(hp, model, *positional, **keywords) if own_fit else model.fit(*positional, **keywords)
        recorder = fit.recorder
        if isinstance(result, keras.callbacks.History) and recorder and recorder.best:
            recorder.model.set_weights(recorder.best_weights)
            return session.finish(fit.model, recorder.ending, recorder.best)
        if isinstance(result, keras.callbacks.History):
            pick = max if objective.maximize else min
            result = {name: pick(values) for name, values in result.history.items()}
        if fit.model is None and isinstance(model, keras.Model) and model.built:
            session.admit(model, None)
            fit.model = model
        ending = recorder.ending if recorder else Ending.COMPLETED
        return session.finish(fit.model, ending, scored(result, session, fit.model))

    def describe_search(self) -> Script:
        calls, tuner = self._calls, self._calls.tuner
        if tuner.get("executions_per_trial", 1) > 1:
            _log.warning("executions_per_trial does not carry over: `nas-runner retrain` reruns the best trials.")
        given = tuner.get("objective") or []
        objectives = given if isinstance(given, list) else [given]
        directions = [getattr(objective, "direction", None) for objective in objectives]
        options: dict[str, object] = {
            "metric": [getattr(objective, "name", objective) for objective in objectives],
            "direction": [f"{direction}imize" for direction in directions] if all(directions) else None,
            "trials": tuner.get("max_trials"),
            "seed": tuner.get("seed"),
            "max_params": tuner.get("max_model_size"),
            "epochs": tuner.get("max_epochs") or self._search_options().get("epochs"),
        }
        if calls.kind:
            options |= {"sampler": _SAMPLERS[calls.kind], "pruner": "hyperband" if "max_epochs" in tuner else "none"}
        if calls.kind and not objectives:
            options |= {"metric": ["value"], "direction": ["minimize"]}
        return Script(options, {}, [], has_data=bool(calls.search_positional or calls.search_keywords))

    def _load(self) -> None:
        self._calls = calls = TunerCalls()
        uses_library = re.search(r"keras_?tuner", code_of(self.source.text))
        with recording_tuner(calls) if uses_library and SCRIPT_SEARCH.is_on() else nullcontext():
            self._import_file(as_main=runs_as_main(self.source))
        self._hypermodel = find_entry(self.source, self.module, calls.tuner.get("hypermodel"))
        for name in _REFUSED:
            if calls.tuner.get(name) is not None:
                raise UsageError(f"The tuner's argument '{name}' is not supported. Set it where the model is compiled.")
        if not getattr(self._hypermodel, "tunable", True):
            raise UsageError("A HyperModel with tunable=False is not supported: it has nothing to search.")

    def _build(self, trial: ProxyTrial, spec: Spec) -> keras.Model:
        return self._build_with(self._hyperparameters(trial))

    def _fit_options(self, trial: ProxyTrial, spec: Spec) -> dict[str, object]:
        return super()._fit_options(trial, spec) if function_in(self.module, "fit_options") else self._search_options()

    def _build_with(self, hp: Hyperparameters) -> keras.Model:
        return getattr(self._hypermodel, "build", self._hypermodel)(hp)

    def _hyperparameters(self, trial: ProxyTrial) -> Hyperparameters:
        tuner = self._calls.tuner
        given = getattr(tuner.get("hyperparameters"), "space", [])
        return Hyperparameters(trial, given, tuner.get("tune_new_entries", True))

    def _search_keywords(self) -> Arguments:
        """Give the keywords of `tuner.search`, with its callbacks copied for this trial, as KerasTuner does."""
        keywords = self._calls.search_keywords
        return keywords | {"callbacks": copy.deepcopy(list(keywords.get("callbacks") or []))}

    def _search_options(self) -> Arguments:
        """Give the arguments of `tuner.search` by name, but for its data."""
        names = list(inspect.signature(keras.Model.fit).parameters)[1:]
        given = dict(zip(names, self._calls.search_positional, strict=False)) | self._search_keywords()
        return {name: value for name, value in given.items() if name not in _ABOUT_THE_DATA}

    def _fit_arguments(self, session: Session) -> tuple[tuple[object, ...], Arguments]:
        """Give the study's data if it has any, or else what the script gave to `tuner.search`."""
        task = session.task
        if len(task.partitions) > 1:
            raise UsageError("--folds is not supported for a HyperModel with its own fit. Leave it out.")
        folder = partition_folder(task.data, task.partitions[0])
        manifest = Manifest.read(folder)
        if manifest is None:
            return self._calls.search_positional, {"epochs": task.epochs} | self._search_keywords()
        feeds = open_feeds(folder, manifest, self.module, FitOptions(task.epochs), session.trial, task.seed)
        train = _whole(feeds.train)
        keywords = self._search_options() | {"epochs": task.epochs, "validation_data": _whole(feeds.validation)}
        if not isinstance(train, tuple):
            return (train,), keywords
        return train[:2], keywords | ({"sample_weight": train[2]} if train[2:] else {})


def _whole(feed: Feed | None) -> object:
    """Give a feed as `fit` takes it."""
    if not isinstance(feed, ArrayFeed):
        return feed
    return feed.batch(np.arange(feed.split.rows) if feed.subset is None else feed.subset, lambda array, at: array[at])


def _logged_by(model: object) -> list[str]:
    config = (model.get_compile_config() if isinstance(model, keras.Model) else None) or {}
    metrics = [metric for metric in config.get("metrics") or [] if isinstance(metric, str | dict)]
    return [
        "loss",
        *(metric if isinstance(metric, str) else metric.get("config", {}).get("name") for metric in metrics),
    ]
