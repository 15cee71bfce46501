"""Run a script once more, with the study's trials in the place of its own search."""

import importlib
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import keras
import optuna

from nas_runner.compat.optuna_studies import asks_to_stop
from nas_runner.compat.script_searches import (
    OptunaCalls,
    TunerCalls,
    compile_as_tuner_says,
    forget_trials,
    recording_optuna,
    recording_tuner,
)
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import RestOfScriptTask, SpaceKind
from nas_runner.worker.adapters.base import import_file
from nas_runner.worker.adapters.hyperparameters import Hyperparameters
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.saving import load_weights


def run(task: RestOfScriptTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("import")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    optuna_calls, tuner_calls = OptunaCalls(), TunerCalls()
    optuna_calls.in_place_of_search = partial(_fill_study, task, optuna_calls)
    tuner_calls.in_place_of_search = partial(_fill_tuner, task, tuner_calls)
    keras.utils.set_random_seed(0)  # as for a trial, so that the script splits its data in the same way
    is_optuna = task.space.kind is SpaceKind.OPTUNA_SCRIPT
    with recording_optuna(optuna_calls) if is_optuna else recording_tuner(tuner_calls):
        try:
            import_file(task.space, ModuleType("__main__"))
        except SystemExit as leaving:
            if leaving.code:
                raise
        finally:
            sys.stdout.flush()


def _show_output(task: RestOfScriptTask) -> None:
    """What the script prints before its search stays in the log, as it does for a trial."""
    sys.stdout = task.output.open("a", buffering=1, encoding="utf-8")


def _fill_study(task: RestOfScriptTask, calls: OptunaCalls) -> None:
    _show_output(task)
    study = calls.study
    assert study is not None
    forget_trials(study)  # since our trials include those that the script has added or enqueued
    for trial in task.trials:
        trial.values = trial.values and trial.values[: len(study.directions)]  # without a measure that a flag added
        study.add_trial(trial)
        for callback in (calls.optimize.get("callbacks") or []) if trial.number in task.new else []:
            asks_to_stop(study, partial(callback, study, trial))


def _fill_tuner(task: RestOfScriptTask, calls: TunerCalls) -> None:
    _show_output(task)
    tuner, results = calls.tuner, _TunerResults(task, calls.tuner)
    tuner.get_best_hyperparameters, tuner.get_best_models = results.best_hyperparameters, results.best_models
    tuner.results_summary, tuner.oracle.get_best_trials = results.print_summary, results.best_trials


class _TunerResults:
    """Answers what a KerasTuner script asks of its tuner after a search. The arguments are KerasTuner's."""

    def __init__(self, task: RestOfScriptTask, tuner: Any) -> None:
        self._task, self._tuner = task, tuner

    def best_trials(self, num_trials: int = 1) -> list[SimpleNamespace]:
        return [
            SimpleNamespace(trial_id=str(trial.number), hyperparameters=self._drawn(trial), score=trial.values[0])
            for trial in map(self._task.trials.__getitem__, self._task.ranked[:num_trials])
        ]

    def best_hyperparameters(self, num_trials: int = 1) -> list[object]:
        return [trial.hyperparameters for trial in self.best_trials(num_trials)]

    def best_models(self, num_models: int = 1) -> list[keras.Model]:
        numbers = self._task.ranked[:num_models]
        if not all(number in self._task.models for number in numbers):
            raise UsageError(f"get_best_models({num_models}) needs more models than the study has kept. Raise --keep.")
        # Built anew, as KerasTuner does, since the script's own layers and lambdas need then not be saved.
        models = [self._tuner.hypermodel.build(own) for own in self.best_hyperparameters(num_models)]
        for model, number in zip(models, numbers, strict=True):
            compile_as_tuner_says(self._tuner, model)
            load_weights(model, self._task.models[number])
        return models

    def print_summary(self, num_trials: int = 10) -> None:
        for trial in self.best_trials(num_trials):
            print(f"Trial {trial.trial_id}: score {trial.score}, with {trial.hyperparameters.values}")

    def _drawn(self, trial: optuna.trial.FrozenTrial) -> object:
        """Give KerasTuner's own kind of object. A value need not be what Optuna drew, so the model is built."""
        oracle = self._tuner.oracle
        ours = Hyperparameters.for_oracle(optuna.trial.FixedTrial(trial.params), oracle)
        self._tuner.hypermodel.declare_hyperparameters(ours)
        self._tuner.hypermodel.build(ours)
        theirs = importlib.import_module("keras_tuner").HyperParameters()
        for name, value in (trial.params | ours.values).items():
            theirs.Fixed(name, value)
        return theirs
