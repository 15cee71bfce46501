"""Import the user's file, once a process."""

import inspect
import linecache
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import keras

from nas_runner.data.container import Spec
from nas_runner.errors import UsageError
from nas_runner.files import is_disk_full
from nas_runner.protocol import SpaceSource
from nas_runner.training.endings import users_traceback


@dataclass
class Space:
    module: types.ModuleType
    dtype_policy: Any  # as the import left it
    builds: int = 0

    def function(self, name: str) -> Callable[..., Any] | None:
        found = getattr(self.module, name, None)
        return found if callable(found) else None

    def build(self, trial: object, spec: Spec) -> Any:
        self.builds += 1
        return self._call("build", trial, spec)

    def fit_options(self, trial: object, spec: Spec) -> dict[str, Any]:
        options = self._call("fit_options", trial, spec) if self.function("fit_options") else {}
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
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "nas_runner_space"
    module = types.ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.argv[:] = [str(path)]
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    linecache.cache[str(path)] = (len(source.text), None, source.text.splitlines(keepends=True), str(path))
    keras.utils.set_random_seed(0)  # data made at import is then the same in every process
    try:
        exec(compile(source.text, path, "exec"), vars(module))
    except BaseException as error:
        del sys.modules[name]
        if is_disk_full(error):
            raise
        raise UsageError(f"{path.name} fails when imported:\n{users_traceback(error, path)}") from None
    space = Space(module, keras.config.dtype_policy())
    if space.function("build") is None:
        raise UsageError(f"{path} has no function build(trial, spec). Add one that returns a compiled keras.Model.")
    return space
