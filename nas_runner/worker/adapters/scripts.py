"""What the adapters of Optuna's and KerasTuner's scripts share."""

import ast
import inspect
import logging
import re
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import cast

import keras
import numpy as np

from nas_runner.compat.script_searches import SCRIPT_SEARCH
from nas_runner.errors import UsageError, list_choices
from nas_runner.jobs.protocol import MEASURES, Best, SpaceSource
from nas_runner.tuning.spaces.code import code_of
from nas_runner.utils.words import counted
from nas_runner.worker.arrays import as_array
from nas_runner.worker.session import Session

_log = logging.getLogger("nas_runner")


def runs_as_main(source: SpaceSource) -> bool:
    """Say whether to run what a script does under its main guard, which its search may need."""
    if not re.search(r"\.(optimize|search)\(|create_study\(", code_of(source.text)):
        return False
    if not SCRIPT_SEARCH.is_on() and "__main__" not in code_of(source.text):
        raise UsageError(
            f"{source.path.name} would start its own search, since the patch '{SCRIPT_SEARCH.name}' is off. "
            'Put that search under `if __name__ == "__main__":`.'
        )
    return SCRIPT_SEARCH.is_on()


def warn_of_other_searches(source: SpaceSource, stack: traceback.StackSummary | None) -> None:
    """Warn if the script goes on to another search. `stack` holds the calls that led to its first."""
    frames = [frame for frame in stack or [] if frame.filename == str(source.path)]
    if not frames:
        return
    names = {"optimize", "search", *(frame.name for frame in frames)}
    for node in ast.walk(ast.parse(source.text)):
        if not isinstance(node, ast.For | ast.While | ast.Call):
            continue
        is_on_the_way = any(node.lineno <= (frame.lineno or 0) <= (node.end_lineno or 0) for frame in frames)
        if isinstance(node, ast.Call):
            owner, _, name = ast.unparse(node.func).rpartition(".")
            is_another = name in names and owner != "re" and not is_on_the_way
        else:
            is_another = is_on_the_way
        if is_another:
            _log.warning(
                f"{source.path.name} seems to hold more searches than one (see line {node.lineno}). Only the first "
                f"is run, from line {frames[-1].lineno}. Give each a file of its own."
            )
            return


def goes_on_after(source: SpaceSource, stack: traceback.StackSummary | None) -> bool:
    """Say whether any statement follows the search, or a call that led to it, in the same function."""
    tree = ast.parse(source.text)
    for frame in (frame for frame in stack or [] if frame.filename == str(source.path)):
        line = frame.lineno or 0
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == frame.name)
        scope = next((node for node in functions if node.lineno <= line <= (node.end_lineno or 0)), tree)
        if any(isinstance(node, ast.stmt) and node.lineno > line for node in ast.walk(scope)):
            return True
    return False


def is_the_entry(passed: object, name: str) -> bool:
    """Say whether what a script passed to its search is the named entry, or wraps it as a lambda may."""
    names_used = getattr(getattr(passed, "__code__", None), "co_names", ())
    return name in (*names_used, getattr(getattr(passed, "func", passed), "__name__", None), type(passed).__name__)


def find_entry(source: SpaceSource, module: ModuleType, passed: object) -> Callable[..., object]:
    """Find the objective, model function or HyperModel that FILE.py:entry names."""
    name = source.entry or ""
    entry = passed if is_the_entry(passed, name) else getattr(module, name, None)
    if entry is None:
        functions = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        known = list_choices(name, functions, "It defines")
        raise UsageError(f"{source.path.name} has no '{name}' above its search. {known}")
    return callable_as_it_stands(entry, source)


def callable_as_it_stands(entry: object, source: SpaceSource) -> Callable[..., object]:
    try:
        entry = entry() if inspect.isclass(entry) else entry
        if source.kind.is_objective:
            inspect.signature(cast(Callable[..., object], entry)).bind("trial")
    except TypeError as error:
        raise UsageError(
            f"{source.entry or 'The objective'} cannot be called as it stands ({error}). Give its other arguments "
            "defaults, or let the script pass it to its own search with them filled in."
        ) from None
    return cast(Callable[..., object], entry)


def scored(result: object, session: Session, model: keras.Model | None) -> Best:
    """Turn what a script returned into the trial's result, beside the last logs of its model."""
    names = [name for name in session.task.metrics if name not in MEASURES] or ["value"]
    if isinstance(result, dict) and not session.task.space.kind.is_objective:
        if "default_objective" in result:  # as KerasTuner names the value of a tuner with no objective
            result = {"value": result["default_objective"]} | result
        if absent := [name for name in names if name not in result]:
            raise UsageError(f"fit() gave {', '.join(result) or 'nothing'}, but not '{absent[0]}'. Check --metric.")
        result = [result[name] for name in names]
    try:
        values = [float(value) for value in (result if isinstance(result, Sequence) else np.ravel(as_array(result)))]
    except (TypeError, ValueError):
        raise TypeError(
            f"The objective must return a number, or one for each direction, but returned {result!r}."
        ) from None
    names = names if session.task.metrics else [f"value_{index}" for index in range(len(values))]
    if len(values) != len(names):
        raise UsageError(
            f"The objective returns {counted(len(values), 'value')}, but the study has "
            f"{counted(len(names), 'direction')}. Give one --direction for each value."
        )
    logs = getattr(getattr(model, "history", None), "history", {})
    last = {name: float(series[-1]) for name, series in logs.items() if series and np.ndim(series[-1]) == 0}
    return Best(max(0, session.epochs_done - 1), values[0], last | dict(zip(names, values, strict=True)))
