"""Join an ensemble's members so that a frozen front which several have is stored once and run once."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import keras

from nas_runner.compat.keras_graph import Graph, Step, graph_of
from nas_runner.compat.keras_hooks import layers_within
from nas_runner.data.nested import Nested
from nas_runner.worker.fit.fingerprints import array_digest, digest
from nas_runner.worker.fit.front_plan import fixed_steps, is_frozen

_FEWEST_PARAMETERS = 100_000  # that are worth sharing. Other members stay models of their own


@dataclass
class _Member:
    graph: Graph
    keys: dict[Step, str]  # for each frozen step, a hash of what it does with its inputs


@dataclass
class _Joiner:
    """Calls members' steps on new tensors, but no step whose twin has been called on the same."""

    twins: dict[str, Step] = field(default_factory=dict)
    results: dict[tuple[object, ...], list[keras.KerasTensor]] = field(default_factory=dict)

    def outputs_of(self, member: _Member, x: Nested[keras.KerasTensor], prefix: str) -> Any:
        values = member.graph.given(x)
        for step in member.graph.steps:
            inputs, key = [values[number] for number in step.inputs], member.keys.get(step)
            call = (key or step, *map(id, inputs))
            if call not in self.results:
                # A layer serves inputs of another size too, so its weights are still stored once.
                own = self.twins.setdefault(key, step) if key and _parameters(step) else step
                if own is step and step.operation and not step.operation.name.startswith(prefix):
                    step.operation.name = prefix + step.operation.name
                self.results[call] = keras.tree.flatten(own.call(inputs))
            values.update(zip(step.outputs, self.results[call], strict=False))
        return member.graph.result(values)


def shared_outputs(models: list[keras.Model], xs: list[Nested[keras.KerasTensor]]) -> dict[int, Any]:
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
    joined = keras.Model([*inputs.values()], keras.tree.flatten(outputs), name="shared")
    x = [*given.values()] if len(given) > 1 else next(iter(given.values()))
    return dict(keras.tree.pack_sequence_as(outputs, keras.tree.flatten(joined(x, training=False))))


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
