"""Stand in for a script's own study or tuner, so that it runs only up to the line that would start its search.

The stand-ins leave no trace: in particular, they delete nothing.
"""

import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import optuna

from nas_runner.compat.patch import Patch
from nas_runner.errors import UsageError

Arguments = dict[str, Any]  # as a script gave them to its library
TUNERS = ("RandomSearch", "Hyperband", "BayesianOptimization", "GridSearch")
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


@dataclass
class TunerCalls:
    kind: str | None = None
    tuner: Arguments = field(default_factory=dict)
    search_positional: tuple[object, ...] = ()
    search_keywords: Arguments = field(default_factory=dict)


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
        calls.optimize = dict(zip(("n_trials", "timeout"), positional, strict=False)) | arguments
        raise _SearchBegins

    with ExitStack() as stack, suppress(_SearchBegins):
        for owner in (optuna, optuna.study):
            stack.enter_context(
                patch.multiple(owner, create_study=create_study, load_study=load_study, delete_study=lambda **_: None)
            )
        stack.enter_context(patch.multiple(optuna.Study, optimize=optimize, ask=lambda own, *_, **__: optimize(own)))
        stack.enter_context(patch("nas_runner.optimize", optimize))
        yield


@contextmanager
def recording_tuner(calls: TunerCalls) -> Iterator[None]:
    keras_tuner = importlib.import_module("keras_tuner")

    def recording(name: str) -> Callable[..., None]:
        kind = getattr(keras_tuner, name)
        signature = inspect.signature(kind.__init__)

        def start(tuner: object, *positional: object, **keywords: object) -> None:
            if inspect.getattr_static(tuner, "run_trial") is not kind.run_trial or name not in TUNERS:
                raise UsageError(
                    f"{type(tuner).__name__} has its own run_trial or oracle, which is not supported. "
                    "Move the training into a HyperModel's fit, and use RandomSearch."
                )
            bound = signature.bind(tuner, *positional, **keywords)
            bound.apply_defaults()
            calls.kind, calls.tuner = name, bound.arguments | bound.arguments.get("kwargs", {})

        return start

    def search(_: object, *positional: object, **keywords: object) -> None:
        calls.search_positional, calls.search_keywords = positional, keywords
        raise _SearchBegins

    with ExitStack() as stack, suppress(_SearchBegins):
        for name in (*TUNERS, "Tuner"):
            kind = getattr(keras_tuner, name)
            stack.enter_context(patch.multiple(kind, __init__=recording(name), search=search))
            stack.enter_context(patch.object(kind, "search_space_summary", lambda *_, **__: None))
        yield
