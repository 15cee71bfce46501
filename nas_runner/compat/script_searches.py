"""Stand in for a script's own study or tuner, so that it stops at its search, or takes our trials for its own.

The stand-ins leave no trace: in particular, they delete nothing.
"""

import importlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import optuna

from nas_runner.compat.patch import Patch
from nas_runner.errors import UsageError

Arguments = dict[str, Any]  # as a script gave them to its library
SCRIPT_SEARCH = Patch(
    "script-search",
    lambda: list(inspect.signature(optuna.Study.optimize).parameters)[1:4] == ["func", "n_trials", "timeout"],
    "A script's own study or tuner is not read, so the flags must give its settings and data.",
)


class _SearchBegins(BaseException):
    """Stops the script. It is not an `Exception`, which the script might catch."""


@dataclass
class OptunaCalls:
    study: optuna.Study | None = None
    objective: object = None
    create_study: Arguments | None = None  # None if the study was loaded, and so the script does not say its direction
    optimize: Arguments = field(default_factory=dict)
    stack: traceback.StackSummary | None = None  # from which `optimize` was called
    in_place_of_search: Callable[[], None] | None = None  # if it is set, the script goes on after calling this


@dataclass
class TunerCalls:
    tuner: Any = None  # KerasTuner has no types
    hypermodel: object = None  # as the script gave it
    seed: int | None = None
    has_earlier_trials: bool = False  # in its folder, with which KerasTuner would go on
    search_positional: tuple[object, ...] = ()
    search_keywords: Arguments = field(default_factory=dict)
    stack: traceback.StackSummary | None = None  # from which the search was begun
    in_place_of_search: Callable[[], None] | None = None


def _stop_or_go_on(calls: OptunaCalls | TunerCalls) -> None:
    stand_in, calls.in_place_of_search = calls.in_place_of_search, None  # a second search stops the script
    if stand_in is None:
        raise _SearchBegins
    stand_in()


@contextmanager
def recording_optuna(calls: OptunaCalls) -> Iterator[None]:
    create: Callable[..., optuna.Study] = optuna.create_study

    def load_study(*, storage: object = None, **arguments: object) -> optuna.Study:
        calls.study, calls.create_study = create(**arguments), None
        return calls.study

    def create_study(**arguments: object) -> optuna.Study:
        study = load_study(**arguments)
        calls.create_study = arguments
        return study

    def optimize(study: optuna.Study, func: object = None, *positional: object, **arguments: object) -> None:
        calls.study, calls.objective = study, func
        names = ("n_trials", "timeout", "n_jobs", "catch", "callbacks")
        calls.optimize = dict(zip(names, positional, strict=False)) | arguments
        calls.stack = traceback.extract_stack() if func else None
        _stop_or_go_on(calls)

    with ExitStack() as stack, suppress(_SearchBegins):
        for owner in (optuna, optuna.study):
            stack.enter_context(
                patch.multiple(owner, create_study=create_study, load_study=load_study, delete_study=lambda **_: None)
            )
        stack.enter_context(patch.multiple(optuna.Study, optimize=optimize, ask=lambda own, *_, **__: optimize(own)))
        stack.enter_context(patch("nas_runner.optimize", optimize))
        yield


def forget_trials(study: optuna.Study) -> None:
    """Empty a script's study, which is in memory, but keep its attributes."""
    earlier, empty = study._storage, optuna.storages.InMemoryStorage()
    study_id = empty.create_new_study(study.directions, study.study_name)
    for key, value in study.user_attrs.items():
        empty.set_study_user_attr(study_id, key, value)
    for key, value in earlier.get_study_system_attrs(study._study_id).items():
        empty.set_study_system_attr(study_id, key, value)
    study._storage, study._study_id = empty, study_id


@contextmanager
def recording_tuner(calls: TunerCalls) -> Iterator[None]:
    """Let a tuner and its oracle be made as usual, but for the part that builds models and writes to its folder."""
    keras_tuner = importlib.import_module("keras_tuner")
    start_oracle = keras_tuner.Oracle.__init__

    def note_seed(oracle: object, *positional: object, **keywords: object) -> None:
        calls.seed = inspect.signature(start_oracle).bind(oracle, *positional, **keywords).arguments.get("seed")
        start_oracle(oracle, *positional, **keywords)

    def start(
        tuner: Any,
        oracle: object,
        hypermodel: object = None,
        directory: str | None = None,
        project_name: str | None = None,
        overwrite: bool = False,
        **_: object,
    ) -> None:
        if not isinstance(tuner, keras_tuner.Tuner):
            raise UsageError(f"{type(tuner).__name__} is not supported, since it tunes no Keras models.")
        tuner.oracle, tuner.hypermodel, tuner.tuner_id = oracle, as_hypermodel(hypermodel), "tuner0"
        tuner.directory, tuner.project_name = directory or ".", project_name or "untitled_project"
        calls.tuner, calls.hypermodel = tuner, hypermodel
        calls.has_earlier_trials = not overwrite and Path(tuner.directory, tuner.project_name, "oracle.json").exists()

    def search(tuner: Any, *positional: object, **keywords: object) -> None:
        calls.search_positional, calls.search_keywords, calls.stack = positional, keywords, traceback.extract_stack()
        if tuner is not calls.tuner:  # the script has made several
            calls.tuner, calls.hypermodel = tuner, tuner.hypermodel
        _stop_or_go_on(calls)

    base = importlib.import_module("keras_tuner.src.engine.base_tuner").BaseTuner
    with (
        patch.multiple(base, __init__=start, search=search, search_space_summary=lambda *_, **__: None),
        patch.object(keras_tuner.Oracle, "__init__", note_seed),
        suppress(_SearchBegins),
    ):
        yield


def as_hypermodel(given: object) -> object:
    return importlib.import_module("keras_tuner.src.engine.hypermodel").get_hypermodel(given)


def compile_as_tuner_says(tuner: Any, model: object) -> None:
    """Apply the tuner's own `optimizer`, `loss` and `metrics`."""
    tuner._override_compile_args(model)


def hyperband_configurations(oracle: Any) -> int | None:
    """Count the configurations that Hyperband would draw; None if it has no end."""
    each_iteration = sum(oracle._get_size(bracket, 0) for bracket in range(oracle._get_num_brackets()))
    return None if oracle.hyperband_iterations == float("inf") else int(each_iteration * oracle.hyperband_iterations)


@contextmanager
def standing_in(
    tuner: Any, run_trial: Callable[..., object], report: Callable[..., None], folder: Path
) -> Iterator[None]:
    """Give a tuner's own `run_trial` what it may call: KerasTuner's, the oracle's `update_trial`, and a folder."""
    keras_tuner = importlib.import_module("keras_tuner")
    with (
        patch.object(keras_tuner.Tuner, "run_trial", run_trial),
        patch.object(tuner.oracle, "update_trial", report),
        patch.multiple(tuner, get_trial_dir=lambda _: str(folder), save_model=lambda *_, **__: None),
    ):
        yield
