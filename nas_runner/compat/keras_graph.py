"""Read a functional model's graph as one list of steps, nested models included, and run only some of them."""

import inspect
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from nas_runner.compat.patch import Patch


def _probe() -> bool:
    from keras.src.backend.common.masking import get_keras_mask
    from keras.src.models.functional import Functional

    # Each layer is told of `training` through one shared context, and not by an argument from its model.
    calls_plainly = "operation_fn" not in inspect.unwrap(Functional.call).__code__.co_names
    names = ("_standardize_inputs", "_get_call_context", "_maybe_reset_call_context")
    return calls_plainly and callable(get_keras_mask) and all(hasattr(Functional, name) for name in names)


MODEL_GRAPH = Patch(
    "model-graph",
    _probe,
    "A frozen front runs in every epoch, each fold and seed is traced anew, and no code or picture is made.",
)


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a layer or an operation, or the entry to a nested model. Tensors are given by their numbers."""

    operation: keras.Operation | None  # None for an entry
    inputs: list[int]
    outputs: list[int]
    call: Callable[[list[Any]], object]
    constants: object  # the arguments, with None for each tensor
    context: dict[str, object]  # such as training=False, which Keras keeps for all the steps that follow


class Graph:
    def __init__(self, model: keras.Model) -> None:
        self.tensors: list[keras.KerasTensor] = []
        self.steps: list[Step] = []
        self._model, self._functional = model, _functional_of(model)
        self.inputs = self._numbered(self._functional.inputs)
        self.outputs = self._add_model(self._functional, self.inputs)

    def has_mask(self, tensor: int) -> bool:
        return _has_mask(self.tensors[tensor])

    def given(self, x: object) -> dict[int, Any]:
        """Match a batch to the model's inputs, as the model itself would."""
        return dict(zip(self.inputs, self._functional._standardize_inputs(x), strict=True))

    def run(self, steps: Container[Step], values: dict[int, Any], *, training: bool) -> None:
        """Add these steps' outputs to `values`."""
        with calling(self._model, training=training) as context:
            for step in self.steps:
                for name, value in step.context.items():
                    context.set_value(name, value)
                if step in steps:
                    outputs = step.call([values[number] for number in step.inputs])
                    values.update(zip(step.outputs, keras.tree.flatten(outputs), strict=False))

    def result(self, values: dict[int, Any]) -> object:
        packed = keras.tree.pack_sequence_as(self._functional._outputs_struct, [values[n] for n in self.outputs])
        return packed[0] if isinstance(packed, list | tuple) and len(packed) == 1 else packed

    def _numbered(self, tensors: list[keras.KerasTensor]) -> list[int]:
        self.tensors += tensors
        return list(range(len(self.tensors) - len(tensors), len(self.tensors)))

    def _add_model(self, functional: Any, inputs: list[int]) -> list[int]:
        numbers = dict(zip(map(id, functional.inputs), inputs, strict=True))
        for _, nodes in sorted(functional._nodes_by_depth.items(), reverse=True):
            for node in (node for node in nodes if not node.is_input):
                outputs = self._add_node(node, [numbers[id(tensor)] for tensor in node.input_tensors])
                numbers.update(zip(map(id, node.outputs), outputs, strict=True))
        return [numbers[id(tensor)] for tensor in functional.outputs]

    def _add_node(self, node: Any, inputs: list[int]) -> list[int]:
        operation, arguments = node.operation, node.arguments
        names = getattr(operation, "_call_context_args", ())
        context = {name: value for name, value in arguments.kwargs.items() if name in names}
        constants = arguments.convert(lambda value: None if isinstance(value, keras.KerasTensor) else value)
        inner = _functional_of(operation)
        is_plain_call = len(arguments.args) == 1 and len(arguments.kwargs) == len(context)
        if inner is None or not is_plain_call or any(map(_has_mask, node.input_tensors)):
            outputs = self._numbered(node.outputs)
            self.steps.append(Step(operation, inputs, outputs, partial(_call, operation, node), constants, context))
            return outputs
        entered = self._numbered(inner.inputs)
        enter = partial(_call, lambda x, **_: inner._standardize_inputs(x), node)
        self.steps.append(Step(None, inputs, entered, enter, constants, context))
        return self._add_model(inner, entered)


def graph_of(model: keras.Model) -> Graph | None:
    """Give a model's graph, or None if it has code of its own in place of one."""
    return Graph(model) if MODEL_GRAPH.is_on() and _functional_of(model) is not None else None


def structures_of(model: keras.Operation) -> tuple[Any, Any] | None:
    """Give a functional model's inputs and outputs, laid out as it was given them; None for anything else."""
    functional = _functional_of(model) if MODEL_GRAPH.is_on() else None
    return None if functional is None else (functional._inputs_struct, functional._outputs_struct)


def calls_of(model: keras.Model) -> list[tuple[Any, tuple[object, ...], dict[str, object], list[keras.KerasTensor]]]:
    """List a functional model's own calls, branch after branch: each operation, its arguments and its outputs."""
    nodes = [node for own in model._nodes_by_depth.values() for node in own if not node.is_input]
    makers = {id(tensor): node for node in nodes for tensor in node.outputs}
    ordered: dict[Any, None] = {}
    pending = [makers[id(tensor)] for tensor in reversed(model.outputs) if id(tensor) in makers]
    while pending:
        sources = (makers.get(id(tensor)) for tensor in pending[-1].input_tensors)
        if source := next((node for node in sources if node and node not in ordered), None):
            pending.append(source)
        else:
            ordered[pending.pop()] = None
    return [(node.operation, node.arguments.args, node.arguments.kwargs, node.outputs) for node in ordered]


@contextmanager
def calling(layer: keras.Layer, *, training: bool) -> Iterator[Any]:
    """Have all layers that are called here behave as they would within a call of `layer`."""
    context = layer._get_call_context()
    context.set_value("training", training)
    try:
        yield context
    finally:
        layer._maybe_reset_call_context()


def _functional_of(operation: keras.Operation) -> Any:
    from keras.src.models.functional import Functional

    if getattr(operation, "activity_regularizer", None) is not None:
        return None
    if type(operation).call is keras.Sequential.call:
        return operation._functional
    return operation if type(operation).call is Functional.call else None


def _has_mask(tensor: keras.KerasTensor) -> bool:
    from keras.src.backend.common.masking import get_keras_mask

    return get_keras_mask(tensor) is not None


def _call(function: Callable[..., object], node: Any, values: list[Any]) -> object:
    positional, keywords = node.arguments.fill_in(dict(zip(map(id, node.input_tensors), values, strict=True)))
    return function(*positional, **keywords)
