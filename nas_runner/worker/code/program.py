"""Write a whole model as a Python file, and check that the file builds that model."""

import inspect
import re
import warnings
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np

from nas_runner.compat.keras_graph import calls_of, structures_of
from nas_runner.errors import UsageError
from nas_runner.worker.arrays import as_tensors
from nas_runner.worker.code.values import Expressions
from nas_runner.worker.exceptions import one_line
from nas_runner.worker.formats.examples import random_rows

_HEAD = '''"""A model that was found by an architecture search. This file needs only Keras.

`build_model()` gives it untrained. For the trained one, export the same study or trial as a .keras file too, and call
`build_model("best.keras")`.
"""'''


def program_for(model: keras.Model, trained: keras.Model | None, batch_size: int | None, values: Expressions) -> str:
    """`trained` is the network inside `model` as it was compiled, or one of them."""
    writer = _Writer(values)
    lines = [*writer.body(model), "if weights:", "    model.load_weights(weights)"]
    if trained is not None and trained.compiled:
        config = trained.get_compile_config()
        settings = {
            name: config[name] for name in ("loss", "loss_weights", "metrics", "weighted_metrics") if config[name]
        }
        lines += [f"optimizer = {values.of(trained.optimizer)}", values.call("model.compile", [_OPTIMIZER], settings)]
    functions = [*writer.functions, _function("build_model(weights=None)", [*lines, "return model"])]
    text = values.file_of(_HEAD, f"\n\nBATCH_SIZE = {batch_size}" if batch_size else "", functions)
    _check(text, model)
    return text


class _Code(str):
    """Stands in an expression as it is."""

    def __repr__(self) -> str:
        return str(self)


_OPTIMIZER = _Code("optimizer")


class _Writer:
    def __init__(self, values: Expressions) -> None:
        self.functions: list[str] = []  # one for each nested model
        self._values, self._nested = values, 0

    def body(self, model: keras.Model) -> list[str]:
        """Write the lines that leave the model in the variable `model`."""
        values, structures = self._values, structures_of(model)
        if structures is None:
            raise UsageError(f"Only a functional model can be written as code, which {type(model).__name__} is not.")
        if isinstance(model, keras.Sequential):
            parts = [self._input(model.inputs[0], is_named=False), *map(self._layer, model.layers)]
            return ["model = keras.Sequential([", *(f"    {part}," for part in parts), "])"]
        (inputs, outputs), calls, lines = structures, calls_of(model), []
        for place, tensor in enumerate(model.inputs):
            values.variables[id(tensor)] = name = f"input_{place + 1}" if len(model.inputs) > 1 else "inputs"
            lines.append(f"{name} = {self._input(tensor, is_named=isinstance(inputs, dict))}")
        times_called = Counter(id(operation) for operation, *_ in calls)
        uses = Counter(id(part) for part in keras.tree.flatten([outputs, [call[1:3] for call in calls]]))
        numbers = Counter[str]()
        for place, (operation, positional, keywords, results) in enumerate(calls):
            if times_called[id(operation)] > 1 and id(operation) not in values.variables:
                numbers["shared"] += 1
                lines.append(f"shared_{numbers['shared']} = {self._layer(operation)}")
                values.variables[id(operation)] = f"shared_{numbers['shared']}"
            expression = self._call(operation, positional, keywords)
            following = keras.tree.flatten(calls[place + 1][1:3] if place + 1 < len(calls) else outputs)
            for tensor in results:
                is_passing = len(results) == 1 and uses[id(tensor)] == 1 and any(tensor is own for own in following)
                numbers["x"] += not is_passing
                values.variables[id(tensor)] = "x" if is_passing else f"x{numbers['x']}"
            if len(results) > 1:
                expression = f"keras.tree.flatten({expression})"
            lines.append(f"{', '.join(map(values.of, results))} = {expression}")
        return [*lines, f"model = {values.call('keras.Model', [inputs, outputs], {})}"]

    def _input(self, tensor: keras.KerasTensor, *, is_named: bool) -> str:
        keywords = {"dtype": tensor.dtype} if tensor.dtype != "float32" else {}
        if is_named or not re.fullmatch(r"(keras_tensor|input_layer)(_\d+)*", tensor.name):
            keywords["name"] = tensor.name
        return self._values.call("keras.Input", [tuple(tensor.shape[1:])], keywords)

    def _layer(self, layer: keras.Layer) -> str:
        if id(layer) in self._values.variables or structures_of(layer) is None:
            return self._values.of(layer)
        self._nested += 1
        name = f"network_{self._nested}()"
        frozen = [] if layer.trainable else ["model.trainable = False"]
        lines = [*self.body(layer), f"model.name = {layer.name!r}", *frozen, "return model"]
        self.functions.append(_function(name, lines))
        return name

    def _call(self, operation: Any, positional: tuple[object, ...], keywords: dict[str, object]) -> str:
        values = self._values
        if isinstance(operation, keras.Layer):
            given = {name: value for name, value in keywords.items() if value is not None}
            return values.call(self._layer(operation), positional, given)
        kind = type(operation).__name__
        if kind == "GetItem":
            return f"{values.of(positional[0])}[{values.index(positional[1])}]"
        name = next((name for name in dir(keras.ops) if name.replace("_", "") == kind.lower()), None)
        if name is None:
            raise UsageError(f"The operation {kind} cannot be written as code. Put it into a layer of your own.")
        values.imports.add("from keras import ops")
        defaults = {n: each.default for n, each in inspect.signature(getattr(keras.ops, name)).parameters.items()}
        settings = {
            n: own for n, own in operation.get_config().items() if n in defaults and repr(own) != repr(defaults[n])
        }
        return values.call(f"ops.{name}", positional, keywords | settings)


def _function(name: str, lines: list[str]) -> str:
    return "\n    ".join([f"def {name}:", *lines])


def _check(text: str, model: keras.Model) -> None:
    """Run the code, and see that its model takes the weights and gives the same."""
    names: dict[str, Any] = {"__name__": "model"}
    try:
        exec(compile(text, "model.py", "exec"), names)
        with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            model.save_weights(path := Path(scratch, "model.weights.h5"))
            built = names["build_model"](path)
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input  # which a loaded one lacks
        x = as_tensors(keras.tree.map_structure(random_rows, inputs))
        for ours, theirs in zip(*(keras.tree.flatten(each(x)) for each in (built, model)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    except Exception as error:
        raise UsageError(
            f"The code that was written for this model does not rebuild it ({one_line(error)}). Export a .keras file."
        ) from None
