"""Import the user's file, once a process."""

import inspect
import linecache
import pickle
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import keras

from nas_runner.data.container import Spec
from nas_runner.errors import UsageError
from nas_runner.protocol import SpaceSource
from nas_runner.utils.files import is_disk_full
from nas_runner.worker.adapters.capture import Captured
from nas_runner.worker.adapters.stand_ins import capturing, starts_a_search
from nas_runner.worker.exceptions import users_traceback


@dataclass
class Space:
    module: types.ModuleType
    dtype_policy: Any  # as the import left it
    captured: Captured
    trials: int = 0  # that this process has begun

    def function(self, name: str) -> Callable[..., Any] | None:
        found = getattr(self.module, name, None)
        return found if callable(found) else None

    def build(self, trial: object, spec: Spec) -> Any:
        if self.captured.tuner is not None:
            return self.captured.build(self.captured.hyperparameters(trial))
        return self._call("build", trial, spec)

    def fit_options(self, trial: object, spec: Spec) -> dict[str, Any]:
        options = (
            self._call("fit_options", trial, spec) if self.function("fit_options") else self.captured.fit_options()
        )
        if not isinstance(options, dict):
            raise UsageError(f"fit_options() must return a dict of Model.fit's keyword arguments, not {options!r}.")
        return options

    def _call(self, name: str, trial: object, spec: Spec) -> Any:
        function = getattr(self.module, name)
        for arguments in ((trial, spec), (trial,)):
            if accepts(function, len(arguments)):
                return function(*arguments)
        raise UsageError(f"{name}{inspect.signature(function)} must take (trial) or (trial, spec).")


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether to pass this many arguments. An optional one is filled only if it is named as ours are."""
    try:
        bound = inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    parameters = bound.signature.parameters
    return all(
        parameters[name].default is inspect.Parameter.empty or name in ("trial", "spec") for name in bound.arguments
    )


@cache
def import_space(source: SpaceSource) -> Space:
    path = source.path
    is_script = source.kind in ("objective", "tuner") and starts_a_search(source.text)
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "nas_runner_space"
    # What a script does under its main guard, up to the search, is part of what the search needs.
    module = types.ModuleType(name := "__main__" if is_script else name)
    module.__file__ = str(path)
    sys.argv[:] = [str(path)]
    if (folder := str(Path.cwd() if source.kind == "pickled" else path.parent)) not in sys.path:
        sys.path.insert(0, folder)
    linecache.cache[str(path)] = (len(source.text), None, source.text.splitlines(keepends=True), str(path))
    keras.utils.set_random_seed(0)  # data made at import is then the same in every process
    captured = Captured(source)
    sys.modules[name] = module
    try:
        with capturing(captured):
            if source.kind == "pickled":
                captured.passed = pickle.loads(path.read_bytes())
            else:
                exec(compile(source.text, path, "exec"), vars(module))
    except BaseException as error:
        if not is_script:
            del sys.modules[name]
        if is_disk_full(error) or isinstance(error, UsageError):
            raise
        raise UsageError(f"{path.name} fails when imported:\n{users_traceback(error, path)}") from None
    space = Space(module, keras.config.dtype_policy(), captured)
    if source.kind != "space":
        captured.find_entry(module)
    elif space.function("build") is None:
        raise UsageError(f"{path} has no function build(trial, spec). Add one that returns a compiled keras.Model.")
    return space
