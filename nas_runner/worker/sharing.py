"""Join an ensemble's members so that a frozen front which several have is stored once and run once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np

from nas_runner.compat.keras_graph import Graph, Step, graph_of
from nas_runner.compat.keras_hooks import layers_within
from nas_runner.data.nested import Array, Nested
from nas_runner.worker.fit.fingerprints import array_digest, digest
from nas_runner.worker.fit.front_plan import fixed_steps, is_frozen

_FEWEST_PARAMETERS = 100_000  # that are worth sharing. Other members stay models of their own


@dataclass
class _Member:
    graph: Graph
    keys: dict[Step, str]  # for each frozen step, a hash of what it does with its inputs


class _Head(NamedTuple):
    features: keras.KerasTensor
    kernel: Array
    bias: Array


@dataclass
class _Joiner:
    """Calls members' steps on new tensors, but no step whose twin has been called on the same."""

    twins: dict[str, Step] = field(default_factory=dict)
    results: dict[tuple[object, ...], list[keras.KerasTensor]] = field(default_factory=dict)
    makers: dict[int, tuple[keras.Operation | None, keras.KerasTensor]] = field(default_factory=dict)  # by tensor

    def outputs_of(self, member: _Member, x: Nested[keras.KerasTensor], prefix: str) -> Any:
        values = member.graph.given(x)
        # Keras makes a new tensor of each input, even where it has nothing to convert.
        tensors = keras.tree.flatten(x)
        for number, tensor in zip(member.graph.inputs, tensors, strict=False):
            if len(tensors) == len(values) and (tensor.dtype, tensor.shape) == (
                values[number].dtype,
                values[number].shape,
            ):
                values[number] = tensor
        for step in member.graph.steps:
            inputs, key = [values[number] for number in step.inputs], member.keys.get(step)
            call = (key or step, *map(id, inputs))
            if call not in self.results:
                # A layer serves inputs of another size too, so its weights are still stored once.
                own = self.twins.setdefault(key, step) if key and _parameters(step) else step
                if own is step and step.operation and not step.operation.name.startswith(prefix):
                    step.operation.name = prefix + step.operation.name
                self.results[call] = keras.tree.flatten(own.call(inputs))
                self.makers[id(self.results[call][0])] = own.operation, inputs[0]
            values.update(zip(step.outputs, self.results[call], strict=False))
        return member.graph.result(values)

    def with_heads_merged(self, outputs: dict[int, Any], shares: list[float]) -> dict[int, Any]:
        """Give members with a linear head on the same features one head, which is the weighted mean of theirs."""
        groups = defaultdict(list)
        for place, output in outputs.items():
            if head := self._linear_head(output):
                groups[id(head.features)].append((place, head))
        for group in (group for group in groups.values() if len(group) > 1):
            weights, (_, first) = [shares[place] for place, _ in group], group[0]
            merged = keras.layers.Dense(len(first.bias), name=f"heads_{group[0][0]}")
            outputs = outputs | dict.fromkeys((place for place, _ in group), merged(first.features))
            kernels, biases = [head.kernel for _, head in group], [head.bias for _, head in group]
            merged.set_weights([np.average(each, axis=0, weights=weights) for each in (kernels, biases)])
        return outputs

    def _linear_head(self, output: object) -> _Head | None:
        """A softmax is not linear: the mean of several is no softmax of one head."""
        layer: Any
        layer, x = self.makers.get(id(output), (None, None))
        scale, offset = np.ones(1), np.zeros(1)
        if type(layer) is keras.layers.Rescaling:  # which gives a fold's outputs in the study's units
            scale, offset = np.array(layer.scale), np.array(layer.offset)
            layer, x = self.makers.get(id(x), (None, None))
        if type(layer) is not keras.layers.Dense or layer.activation is not keras.activations.linear:
            return None
        kernel, *bias = layer.get_weights()
        return _Head(x, kernel * scale, bias[0] * scale + offset) if len(bias) == 1 else None


def shared_outputs(
    models: list[keras.Model], xs: list[Nested[keras.KerasTensor]], shares: list[float]
) -> dict[int, Any]:
    """Give the outputs of those models that share a front, by their places. Each is given its own of `xs`."""
    members = {place: member for place, model in enumerate(models) if len(models) > 1 and (member := _read(model))}
    users = Counter(key for member in members.values() for key in set(member.keys.values()))
    sharing = {
        place: member
        for place, member in members.items()
        if sum(_parameters(step) for step, key in member.keys.items() if users[key] > 1) >= _FEWEST_PARAMETERS
    }
    if not sharing:
        return {}
    given = {id(tensor): tensor for place in sharing for tensor in keras.tree.flatten(xs[place])}
    inputs = {key: keras.Input(tensor.shape[1:], dtype=tensor.dtype) for key, tensor in given.items()}
    joiner, outputs = _Joiner(), {}
    for place, member in sharing.items():
        x = keras.tree.map_structure(lambda tensor: inputs[id(tensor)], xs[place])
        outputs[place] = joiner.outputs_of(member, x, f"model_{place}_")
    outputs = joiner.with_heads_merged(outputs, shares)
    distinct = {id(tensor): tensor for tensor in keras.tree.flatten(outputs)}
    joined = keras.Model([*inputs.values()], [*distinct.values()], name="shared")
    x = [*given.values()] if len(given) > 1 else next(iter(given.values()))
    found = dict(zip(distinct, keras.tree.flatten(joined(x, training=False)), strict=True))
    return dict(keras.tree.map_structure(lambda tensor: found[id(tensor)], outputs))


def _read(model: keras.Model) -> _Member | None:
    frozen = {id(weight): weight for layer in layers_within(model) if is_frozen(layer) for weight in layer.weights}
    graph = graph_of(model) if _size(frozen.values()) >= _FEWEST_PARAMETERS else None
    if graph is None or any(step.context.get("training") for step in graph.steps):
        return None
    keys = {}
    for step, description in fixed_steps(graph, is_inference=True)[0].items():
        weights = [array_digest(weight.numpy()) for weight in getattr(step.operation, "weights", [])]
        keys[step] = digest((description, weights))
    return _Member(graph, keys)


def _parameters(step: Step) -> int:
    return _size(getattr(step.operation, "weights", []))


def _size(weights: Iterable[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)
