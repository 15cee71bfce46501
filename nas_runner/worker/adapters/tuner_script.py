"""A KerasTuner script. On the study's data it trains as a native space does, unless it has a `fit` of its own."""

import ast
import copy
import inspect
import math
import re
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from nas_runner.compat import script_searches as library
from nas_runner.compat.script_searches import SCRIPT_SEARCH, Arguments, TunerCalls
from nas_runner.data.container import Spec
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Ending, Finished, Script
from nas_runner.tuning.spaces.code import code_of
from nas_runner.worker.adapters.hyperparameters import Hyperparameters
from nas_runner.worker.adapters.native import NativeSpace
from nas_runner.worker.adapters.own_fit import OwnFit
from nas_runner.worker.adapters.scripts import find_entry, goes_on_after, runs_as_main, warn_of_other_searches
from nas_runner.worker.adapters.tuner_results import best_of, finish_with
from nas_runner.worker.adapters.tuner_settings import check_tuner, described, oracle_of
from nas_runner.worker.exceptions import TrialEnded
from nas_runner.worker.fit.feeds import ArrayFeed, Feed, open_feeds
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.session import Session
from nas_runner.worker.user_functions import function_in

_ABOUT_THE_DATA = ("x", "y", "sample_weight", "validation_data", "validation_split", "initial_epoch")


class TunerScript(NativeSpace):
    def run_trial(self, session: Session) -> Finished:
        tuner = self._calls.tuner
        objectives = getattr(tuner and tuner.oracle.objective, "objectives", [])
        session.summed = {objective.name: 1 if objective.direction == "min" else -1 for objective in objectives}
        if not self._trains_by_itself and session.task.data.exists():
            return super().run_trial(session)
        if session.task.members or session.task.balances_classes:
            raise UsageError(
                "--ensemble and --class-weight need a script that leaves its data and its fit to nas-runner. "
                "Leave them out, or give it --data and no fit of its own."
            )
        hp, built, reported = self._hyperparameters(session.trial), list[keras.Model](), list[dict[str, float]]()
        manifest = Manifest.read(partition_folder(session.task.data, session.task.partitions[0]))
        positional, keywords = self._fit_arguments(session, manifest)
        fit = OwnFit(session, session.task.objective, manifest, may_lack_objective=self._trains_by_itself)

        def run_as_keras_tuner(_: object, __: object, *positional: object, **keywords: object) -> list[object]:
            results: list[object] = []
            while len(results) < self._executions and fit.ending is None:
                built[:] = [self._build_with(hp, session.trial)]
                own = keywords | {"callbacks": copy.deepcopy(keywords.get("callbacks") or [])}
                if _is_own(self._hypermodel, "fit"):
                    results.append(self._hypermodel.fit(hp, built[0], *positional, **own))
                else:
                    results.append(built[0].fit(*positional, **own))
            return results

        with fit.in_place_of_keras():
            if _is_own(tuner, "run_trial"):
                hp.declare = self._hypermodel and (lambda: self._build_with(hp, session.trial))
                trial = SimpleNamespace(hyperparameters=hp, trial_id=str(session.task.number))
                with (
                    tempfile.TemporaryDirectory() as folder,
                    library.standing_in(
                        tuner, run_as_keras_tuner, lambda _, metrics, step=0: reported.append(metrics), Path(folder)
                    ),
                ):
                    result = tuner.run_trial(trial, *positional, **keywords)
            else:
                result = run_as_keras_tuner(tuner, None, *positional, **keywords)
        if reported:  # to the oracle, of which KerasTuner takes the best
            result = best_of(reported, session)
        return finish_with(result, session, fit, built[0] if built else None)

    def describe_search(self) -> Script:
        warn_of_other_searches(self.source, self._calls.stack)
        # Code of its own may change what `tuner.search` was given, or tune it.
        script = described(self._calls, None if self._trains_by_itself else self._search_options().get("epochs"))
        return replace(script, goes_on=goes_on_after(self.source, self._calls.stack))

    @property
    def brings_its_data(self) -> bool:
        """A `load_data` that the script uses itself is its own helper, whose result it may go on to change."""
        names = (node.id for node in ast.walk(ast.parse(self.source.text)) if isinstance(node, ast.Name))
        is_for_us = function_in(self.module, "load_data") and "load_data" not in names
        return self._calls.stack is not None and not is_for_us

    @property
    def _trains_by_itself(self) -> bool:
        return _is_own(self._hypermodel, "fit") or _is_own(self._calls.tuner, "run_trial")

    def _load(self) -> None:
        self._calls = calls = TunerCalls()
        uses_library = re.search(r"keras_?tuner", code_of(self.source.text))
        with library.recording_tuner(calls) if uses_library and SCRIPT_SEARCH.is_on() else nullcontext():
            self._import_file(as_main=runs_as_main(self.source))
        check_tuner(calls)
        self._hypermodel: Any
        if calls.tuner is not None and type(calls.tuner).__name__ == self.source.entry:
            self._hypermodel = calls.tuner.hypermodel
        else:
            self._hypermodel = find_entry(self.source, self.module, calls.hypermodel)
        if calls.tuner is not None:
            calls.tuner.hypermodel = library.as_hypermodel(self._hypermodel)
            self._executions = calls.tuner.executions_per_trial
        if not getattr(self._hypermodel, "tunable", True):
            raise UsageError("A HyperModel with tunable=False is not supported: it has nothing to search.")

    def build(self, trial: ProxyTrial, spec: Spec) -> keras.Model:
        return self._build_with(self._hyperparameters(trial), trial)

    def fit_options(self, trial: ProxyTrial, spec: Spec) -> dict[str, object]:
        return super().fit_options(trial, spec) if function_in(self.module, "fit_options") else self._search_options()

    def _build_with(self, hp: Hyperparameters, trial: ProxyTrial) -> keras.Model:
        hp.declare = None
        model, tuner = getattr(self._hypermodel, "build", self._hypermodel)(hp), self._calls.tuner
        if tuner is None or not isinstance(model, keras.Model):
            return model
        library.compile_as_tuner_says(tuner, model)
        size, most = sum(math.prod(weight.shape) for weight in model.trainable_weights), tuner.max_model_size
        if most and size > most:
            trial.set_constraint("max_model_size", math.log(size / most))
            raise TrialEnded(Ending.INFEASIBLE, f"its {size:,} trainable parameters are over max_model_size, {most:,}")
        return model

    def _hyperparameters(self, trial: ProxyTrial) -> Hyperparameters:
        tuner = self._calls.tuner
        hp = Hyperparameters(trial) if tuner is None else Hyperparameters.for_oracle(trial, tuner.oracle)
        if _is_own(self._hypermodel, "declare_hyperparameters"):
            self._hypermodel.declare_hyperparameters(hp)
        return hp

    def _search_options(self) -> Arguments:
        """Give the arguments of `tuner.search` by name, but for its data. Callbacks are copied, as KerasTuner does."""
        names = list(inspect.signature(keras.Model.fit).parameters)[1:]
        given = dict(zip(names, self._calls.search_positional, strict=False)) | self._calls.search_keywords
        given["callbacks"] = copy.deepcopy(given.get("callbacks") or [])
        return {name: value for name, value in given.items() if name not in _ABOUT_THE_DATA}

    def _fit_arguments(self, session: Session, manifest: Manifest | None) -> tuple[tuple[object, ...], Arguments]:
        """Give the study's data if it has any, or else what the script gave to `tuner.search`."""
        task = session.task
        if len(task.partitions) > 1:
            raise UsageError("--folds is not supported for a HyperModel with its own fit. Leave it out.")
        positional, keywords = self._calls.search_positional, dict(self._calls.search_keywords)
        if manifest is not None:
            folder = partition_folder(task.data, task.partitions[0])
            feeds = open_feeds(folder, manifest, self.module, FitOptions(task.epochs), session.trial, task.seed)
            train = _whole(feeds.train)
            positional = train[:2] if isinstance(train, tuple) else (train,)
            keywords = self._search_options() | {"validation_data": _whole(feeds.validation)}
            if isinstance(train, tuple) and train[2:]:
                keywords["sample_weight"] = train[2]
        # KerasTuner adds `epochs` only under Hyperband, so a `fit` that is not given any may tune them.
        is_hyperband = oracle_of(self._calls) == "HyperbandOracle"
        is_overridden = "epochs" in keywords and not task.epochs_are_default
        own_names = inspect.signature(self._hypermodel.fit).parameters if _is_own(self._hypermodel, "fit") else {}
        if is_hyperband or is_overridden or (manifest and "epochs" in own_names and "epochs" not in keywords):
            keywords["epochs"] = task.epochs
        return positional, keywords | ({"initial_epoch": 0} if is_hyperband else {})


def _is_own(owner: object, method: str) -> bool:
    found = getattr(owner, method, None)
    return found is not None and not str(found.__module__).startswith("keras_tuner")


def _whole(feed: Feed | None) -> object:
    """Give a feed as `fit` takes it."""
    if not isinstance(feed, ArrayFeed):
        return feed
    return feed.batch(np.arange(feed.split.rows) if feed.subset is None else feed.subset, lambda array, at: array[at])
