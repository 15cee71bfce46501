"""What a script has said on the way to its own search, and what that means for ours."""

import copy
import inspect
import pickle
import types
from dataclasses import dataclass, field
from typing import Any

import keras
import optuna

from nas_runner.compat.optuna_studies import enqueued_params
from nas_runner.errors import UsageError, list_choices
from nas_runner.protocol import Note, Script, SpaceSource
from nas_runner.worker.adapters.hyperparameters import Hyperparameters
from nas_runner.worker.connection import SupervisorConnection

TUNER_SAMPLERS = {
    "RandomSearch": "random",
    "Hyperband": "random",
    "BayesianOptimization": "tpe",
    "GridSearch": "brute-force",
}
_REFUSED = ("optimizer", "loss", "metrics", "distribution_strategy")
_OF_THE_DATA = ("x", "y", "sample_weight", "validation_data", "validation_split", "initial_epoch")


@dataclass
class Captured:
    source: SpaceSource
    entry: Any = None  # the objective, the model function or the HyperModel
    passed: Any = None  # what the script gave to `optimize` or to its tuner
    study: optuna.Study | None = None
    study_arguments: dict[str, Any] = field(default_factory=dict)
    optimize_arguments: dict[str, Any] = field(default_factory=dict)
    tuner: dict[str, Any] | None = None  # its arguments, and its `kind`
    search_arguments: tuple[tuple[Any, ...], dict[str, Any]] = field(default_factory=lambda: ((), {}))

    def find_entry(self, module: types.ModuleType) -> None:
        """What the script passed is preferred if it wraps the named one, as `lambda t: objective(t, x)` does."""
        name, passed = self.source.entry or "", self.passed
        named = getattr(module, name, None)
        wraps = (
            name in getattr(getattr(passed, "__code__", None), "co_names", ())
            or name in (getattr(getattr(passed, "func", passed), "__name__", None), type(passed).__name__)
            or self.source.kind == "pickled"
        )
        self.entry = passed if wraps else named
        if passed is not None and self.entry is not passed:
            self.study = None  # it is another objective's, whose direction need not be this one's
        if self.entry is None:
            functions = [
                key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
            ]
            known = list_choices(name, functions, "It defines")
            raise UsageError(f"{self.source.path.name} has no '{name}' above its search. {known}")
        try:
            self.entry = self.entry() if inspect.isclass(self.entry) else self.entry
            if self.source.is_objective:
                inspect.signature(self.entry).bind("trial")
        except TypeError as error:
            raise UsageError(
                f"{name} cannot be called as it stands ({error}). Give its other arguments defaults, or let the "
                "script pass it to its own search with them filled in."
            ) from None
        if self.source.kind == "tuner":
            self.tuner = self.tuner or {}
            self._refuse_unsupported(self.tuner)

    @property
    def has_own_fit(self) -> bool:
        fit = getattr(type(self.entry), "fit", None)
        return fit is not None and not fit.__module__.startswith("keras_tuner")

    def hyperparameters(self, trial: Any) -> Hyperparameters:
        tuner = self.tuner or {}
        return Hyperparameters(
            trial, getattr(tuner.get("hyperparameters"), "space", []), tuner.get("tune_new_entries", True)
        )

    def build(self, hp: Hyperparameters) -> Any:
        return getattr(self.entry, "build", self.entry)(hp)

    def search_keywords(self) -> dict[str, Any]:
        """Callbacks are copied for each trial, as KerasTuner does."""
        keywords = self.search_arguments[1]
        return keywords | {"callbacks": copy.deepcopy(list(keywords.get("callbacks") or []))}

    def fit_options(self) -> dict[str, Any]:
        """What `tuner.search` was given, but for its data."""
        names = list(inspect.signature(keras.Model.fit).parameters)[1:]
        given = dict(zip(names, self.search_arguments[0], strict=False)) | self.search_keywords()
        return {name: value for name, value in given.items() if name not in _OF_THE_DATA}

    def describe(self, supervisor: SupervisorConnection) -> Script:
        if self.tuner is not None:
            if self.tuner.get("executions_per_trial", 1) > 1:
                supervisor.send(
                    Note("executions_per_trial does not carry over: `nas-runner retrain` reruns the best trials.")
                )
            return Script(self._tuner_options(self.tuner), {}, [], any(self.search_arguments))
        if self.study is None:
            return Script({}, {"pruner": pickle.dumps(optuna.pruners.MedianPruner())}, [], True)
        if self.optimize_arguments.get("callbacks"):
            supervisor.send(Note("The callbacks of study.optimize do not run here. nas_runner.optimize does run them."))
        options = {
            "direction": [direction.name.lower() for direction in self.study.directions]
            if self.study_arguments
            else None,
            "metric": self.study.metric_names,
            "trials": self.optimize_arguments.get("n_trials"),
            "timeout": self.optimize_arguments.get("timeout"),
        }
        tools: dict[str, Any] = {"pruner": self.study.pruner}
        if isinstance(self.study.sampler, optuna.samplers.BruteForceSampler):
            options["sampler"] = "brute-force"
        elif self.study_arguments.get("sampler"):
            tools["sampler"] = self.study.sampler
        pickled = {name: _pickled(tool) for name, tool in tools.items()}
        return Script(options, pickled, enqueued_params(self.study), True, bool(self.study_arguments.get("storage")))

    def _tuner_options(self, tuner: dict[str, Any]) -> dict[str, Any]:
        given = tuner.get("objective")
        objectives = given if isinstance(given, list) else [given] * bool(given)
        directions = [getattr(objective, "direction", None) for objective in objectives]
        options = {
            "metric": [getattr(objective, "name", objective) for objective in objectives] or None,
            "direction": [f"{way}imize" for way in directions] if directions and all(directions) else None,
            "trials": tuner.get("max_trials"),
            "seed": tuner.get("seed"),
            "max_params": tuner.get("max_model_size"),
            "epochs": tuner.get("max_epochs") or self.fit_options().get("epochs"),
            "sampler": TUNER_SAMPLERS.get(tuner.get("kind", "")),
            "pruner": "hyperband" if "max_epochs" in tuner else "none" if tuner else None,
        }
        return options | ({"metric": ["value"], "direction": ["minimize"]} if tuner and not objectives else {})

    def _refuse_unsupported(self, tuner: dict[str, Any]) -> None:
        if given := [name for name in _REFUSED if tuner.get(name) is not None]:
            raise UsageError(f"The tuner's argument '{given[0]}' is not supported. Set it where the model is compiled.")
        if not getattr(self.entry, "tunable", True):
            raise UsageError("A HyperModel with tunable=False is not supported: it has nothing to search.")


def _pickled(tool: Any) -> bytes:
    """Empty if it cannot cross; the supervisor says so, unless a flag overrides it."""
    try:
        return pickle.dumps(tool)
    except (pickle.PicklingError, AttributeError, TypeError):
        return b""
