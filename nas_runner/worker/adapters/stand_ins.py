"""Stand in for a script's own study or tuner, so that it runs only up to the line that would start its search."""

import importlib
import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import optuna

import nas_runner
from nas_runner.errors import UsageError
from nas_runner.worker.adapters.capture import TUNER_SAMPLERS, Captured


class _SearchBegins(BaseException):
    """Not an `Exception`, which the script might catch."""


def starts_a_search(text: str) -> bool:
    return bool(re.search(r"\.(optimize|search)\(|create_study\(", text))


@contextmanager
def capturing(captured: Captured) -> Iterator[None]:
    """The script's own study and tuner leave no trace: in particular, they delete nothing."""
    with ExitStack() as stack, suppress(_SearchBegins):
        if captured.source.kind == "objective":
            _capture_optuna(captured, stack)
        elif captured.source.kind == "tuner" and re.search(r"keras_?tuner", captured.source.text):
            _capture_tuner(captured, stack)
        yield


def _capture_optuna(captured: Captured, stack: ExitStack) -> None:
    create = optuna.create_study

    def create_study(**arguments: Any) -> optuna.Study:
        captured.study_arguments = arguments | {"created": True}
        captured.study = create(**{name: value for name, value in arguments.items() if name != "storage"})
        return captured.study

    def load_study(**arguments: Any) -> optuna.Study:
        study = create_study(**arguments)
        captured.study_arguments = {}  # the direction is the stored study's, which the script does not say
        return study

    def optimize(study: optuna.Study, func: Any = None, *positional: Any, **arguments: Any) -> None:
        captured.study, captured.passed = study, func
        captured.optimize_arguments = dict(zip(("n_trials", "timeout"), positional, strict=False)) | arguments
        raise _SearchBegins

    for owner in (optuna, optuna.study):
        stack.enter_context(
            patch.multiple(owner, create_study=create_study, load_study=load_study, delete_study=lambda **_: None)
        )
    stack.enter_context(patch.multiple(optuna.Study, optimize=optimize, ask=lambda study, *_, **__: optimize(study)))
    if "nas_runner" in captured.source.text:  # or the API would be imported for nothing
        stack.enter_context(patch.object(nas_runner, "optimize", optimize))


def _capture_tuner(captured: Captured, stack: ExitStack) -> None:
    keras_tuner = importlib.import_module("keras_tuner")

    def recording(kind: Any) -> Any:
        signature = inspect.signature(kind.__init__)

        def start(tuner: Any, *positional: Any, **keywords: Any) -> None:
            if type(tuner).run_trial is not kind.run_trial or kind is keras_tuner.Tuner:
                raise UsageError(
                    f"{type(tuner).__name__} has its own run_trial or oracle, which is not supported. "
                    "Move the training into a HyperModel's fit, and use RandomSearch."
                )
            bound = signature.bind(tuner, *positional, **keywords)
            bound.apply_defaults()
            captured.tuner = bound.arguments | bound.arguments.get("kwargs", {}) | {"kind": kind.__name__}
            captured.passed = captured.tuner["hypermodel"]

        return start

    def search(_: Any, *positional: Any, **keywords: Any) -> None:
        captured.search_arguments = (positional, keywords)
        raise _SearchBegins

    for kind in (getattr(keras_tuner, name) for name in (*TUNER_SAMPLERS, "Tuner")):
        stack.enter_context(
            patch.multiple(kind, __init__=recording(kind), search=search, search_space_summary=lambda *_, **__: None)
        )
