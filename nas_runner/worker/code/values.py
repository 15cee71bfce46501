"""Write layers, optimizers and their arguments as Python expressions, with no argument that has its default."""

import ast
import copy
import inspect
import math
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any

import keras
import numpy as np

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import SpaceSource
from nas_runner.worker.arrays import as_array
from nas_runner.worker.code.definitions import OwnDefinitions

_BY_PLACE = ("units", "filters", "kernel_size", "pool_size", "rate", "target_shape", "layer", "function")
_MODULES = ["layers", "initializers", "regularizers", "constraints", "losses", "metrics", "activations", "ops"]
_MODULES += ["optimizers", "optimizers.schedules"]
_REFUSALS = (TypeError, ValueError, KeyError)


class Expressions:
    """Remembers which of the space's own definitions and which modules its expressions need."""

    def __init__(self, space: SpaceSource | None, custom: Mapping[str, object]) -> None:
        self.imports = {"import keras"}
        self.variables: dict[int, str] = {}  # for tensors, and for layers that have a name in the code; by their ids
        self._custom, self._own = dict(custom), OwnDefinitions(space)

    def of(self, value: Any) -> str:
        if id(value) in self.variables:
            return self.variables[id(value)]
        if isinstance(value, np.ndarray) or keras.ops.is_tensor(value):
            self.imports.add("import numpy as np")
            return f"np.array({self.of(as_array(value).tolist())}, {str(as_array(value).dtype)!r})"
        if isinstance(value, np.generic):
            return self.of(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return f"float({str(value)!r})"
        if isinstance(value, dict):
            if value.get("class_name") == "__lambda__" and "code" in value["config"]:  # as a Lambda layer writes it
                return self.of(keras.layers.Lambda.from_config({"function": value}, safe_mode=False).function)
            if {"class_name", "config"} <= value.keys():
                return self.of(keras.saving.deserialize_keras_object(value, self._custom, safe_mode=False))
            return "{" + ", ".join(f"{self.of(key)}: {self.of(entry)}" for key, entry in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(self.of, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.of, value))}{',' * (len(value) == 1)})"
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, keras.DTypePolicy):
            return repr(value.name)
        return self._object(value) if hasattr(value, "get_config") else repr(value)

    def call(self, function: str, positional: Sequence[object], keywords: Mapping[str, object]) -> str:
        arguments = [*map(self.of, positional), *(f"{name}={self.of(value)}" for name, value in keywords.items())]
        return f"{function}({', '.join(arguments)})"

    def index(self, key: object) -> str:
        if isinstance(key, tuple):
            return ", ".join(map(self.index, key))
        if isinstance(key, slice):
            parts = ["" if part is None else self.of(part) for part in (key.start, key.stop, key.step)]
            return ":".join(parts).removesuffix(":")
        return "..." if key is ... else self.of(key)

    def file_of(self, head: str, constants: str, definitions: list[str]) -> str:
        """Write a whole file, with copies of the user's definitions that the expressions so far need."""
        own = self._own.statements
        imports = {*self.imports, *(line for line in own if line.startswith(("import ", "from ")))}
        top = "\n".join(sorted(imports, key=lambda line: ("__future__" not in line, line.startswith("from"), line)))
        parts = [top + constants, *(part for part in own if part not in imports), *definitions]
        return f"{head}\n\n" + "\n\n\n".join(parts) + "\n"

    def _object(self, value: Any) -> str:
        kind, arguments = type(value), _telling_arguments(value)
        first = list(inspect.signature(kind.__init__).parameters)[1:]
        positional = []
        while first and first[0] in _BY_PLACE and first[0] in arguments:
            positional.append(arguments.pop(first.pop(0)))
        return self.call(self.name_of(kind), positional, arguments)

    def name_of(self, definition: Any) -> str:
        for module in _MODULES:
            if definition in [getattr(attrgetter(module)(keras), definition.__name__, None)]:
                self.imports |= {"from keras import layers"} if module == "layers" else set()
                return f"keras.{module}.{definition.__name__}".replace("keras.layers", "layers")
        file = getattr(sys.modules.get(definition.__module__), "__file__", None)
        if definition.__qualname__ != definition.__name__:
            raise UsageError(f"{definition.__qualname__} cannot be written as code. Define it at the top of its file.")
        if file in self._own.trees:
            self._own.copy(file, definition.__name__)
            return str(definition.__name__)
        self.imports.add(f"from {definition.__module__} import {definition.__name__}")
        return str(definition.__name__)

    def _function(self, function: FunctionType) -> str:
        if function.__name__ != "<lambda>":
            return self.name_of(function)
        code = function.__code__
        for file, tree in self._own.trees.items():
            found = [n for n in ast.walk(tree) if isinstance(n, ast.Lambda) and _is_at(n, code)]
            if found and code.co_filename.rpartition("/")[2] == file.rpartition("/")[2]:
                self._own.copy_what_is_used(file, found[0].body)
                # What it encloses or has as defaults becomes plain values.
                given = dict(
                    zip(code.co_freevars, (own.cell_contents for own in function.__closure__ or ()), strict=True)
                )
                names = list(code.co_varnames[: code.co_argcount])
                given = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)) | given
                arguments = [*(n for n in names if n not in given), *(f"{n}={self.of(v)}" for n, v in given.items())]
                return f"lambda {', '.join(arguments)}: {ast.unparse(found[0].body)}"
        raise UsageError(
            "A lambda of the model cannot be found in the space. Make it a function at the top of that file."
        )


def _is_at(node: ast.Lambda, code: CodeType) -> bool:
    """Tell a lambda from others on its line, by where its code ends."""
    ends = {(line, column) for _, line, _, column in code.co_positions()}
    return node.lineno == code.co_firstlineno and (node.body.end_lineno, node.body.end_col_offset) in ends


def _telling_arguments(value: Any) -> dict[str, Any]:
    """Leave out each setting that comes out the same without it, and a name that Keras made up."""
    kind, config = type(value), dict(value.get_config())
    made_up = re.sub(r"(?<!^)(?=[A-Z][a-z])", "_?", kind.__name__) + r"(_\d+)*"
    if re.fullmatch(made_up, str(config.get("name")), re.IGNORECASE):
        del config["name"]
    parameters = inspect.signature(kind.__init__).parameters.values()
    required = {each.name for each in parameters if each.default is inspect.Parameter.empty}
    with suppress(*_REFUSALS):
        plain = _made(kind, {name: entry for name, entry in config.items() if name in required})
        return {name: entry for name, entry in config.items() if name in required or _differs(entry, plain.get(name))}
    for name in [
        name for name in config if name not in required
    ]:  # it needs more than its signature says, so try each by itself
        with suppress(*_REFUSALS):
            others = {key: entry for key, entry in config.items() if key != name}
            config = config if _differs(config[name], _made(kind, others).get(name)) else others
    return config


def _made(kind: Any, config: dict[str, Any]) -> dict[str, Any]:
    return dict(kind.from_config(copy.deepcopy(config)).get_config())


def _differs(first: object, second: object) -> bool:
    return bool(keras.saving.serialize_keras_object(first) != keras.saving.serialize_keras_object(second))
