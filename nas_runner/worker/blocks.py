"""Building blocks for a space that searches a model's wiring. Each draws ordinary Optuna parameters."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

import keras
from keras import KerasTensor, layers
from optuna.trial import BaseTrial

from nas_runner.compat.keras_hooks import layers_within
from nas_runner.errors import UsageError, require_type
from nas_runner.worker.proxy import ProxyTrial

Operation = Callable[[KerasTensor], KerasTensor] | None
_POOLINGS = {1: layers.AveragePooling1D, 2: layers.AveragePooling2D, 3: layers.AveragePooling3D}


def layer_choice(trial: BaseTrial, name: str, x: KerasTensor, operations: Mapping[str, Operation]) -> KerasTensor:
    """Apply one of several operations to a tensor.

    Args:
        trial: The trial that `build` was given.
        name: The parameter's name. Calls with the same name make the same choice, each with weights of its own.
        x: The tensor.
        operations: By name, a layer or a function of a tensor. None leaves the tensor as it is.
    """
    _check(trial, name, x=x)
    operation = _chosen(trial, name, operations)
    return x if operation is None else _applied(operation, x)


def input_choice(trial: BaseTrial, name: str, candidates: Sequence[KerasTensor], most: int = 1) -> KerasTensor:
    """Choose among tensors, and add the chosen ones up. Layers that then lead to no output are left out of the model.

    Args:
        trial: The trial that `build` was given.
        name: The parameters are NAME_0, NAME_1 and so on, each a place in `candidates`.
        candidates: The tensors. Their shapes may differ.
        most: How many may be chosen. One that is drawn twice counts once.
    """
    _check(trial, name, most=most)
    require_type("candidates", candidates, list | tuple, "a list of tensors")
    if not len(candidates) or most < 1:
        raise UsageError(f"input_choice '{name}' needs at least one candidate, and a `most` of 1 or more.")
    names = [_wiring(trial, f"{name}_{pick}") for pick in range(most)]
    # Numbers, since Optuna would refuse a list of choices that grows with an earlier choice.
    places = {trial.suggest_int(own, 0, len(candidates) - 1) for own in names}
    return _joined([candidates[place] for place in sorted(places)])


def repeat(
    trial: BaseTrial, name: str, x: KerasTensor, block: Callable[[KerasTensor, int], KerasTensor], low: int, high: int
) -> KerasTensor:
    """Apply a block a searched number of times.

    Args:
        trial: The trial that `build` was given.
        name: The name of the parameter that counts the repeats.
        x: The tensor.
        block: A function of a tensor and the repeat's number, from 0. With that number in its parameters' names,
            each repeat makes its own choices.
        low: The fewest repeats.
        high: The most.
    """
    _check(trial, name, x=x, low=low, high=high)
    require_type("block", block, Callable, "a function")  # type: ignore[arg-type]
    for index in range(trial.suggest_int(_wiring(trial, name), low, high)):
        x = block(x, index)
    return x


def cell(
    trial: BaseTrial, name: str, x: KerasTensor, operations: Mapping[str, Operation], nodes: int = 3
) -> KerasTensor:
    """Apply a small graph, in which each node is the sum of a searched operation on each earlier node.

    The input is node 0, and the last node is the output. If no path joins them, the cell gives its input.

    Args:
        trial: The trial that `build` was given.
        name: The parameter NAME_I_J is the operation from node I to node J. Cells with the same name have the same
            wiring, each with weights of its own.
        x: The tensor.
        operations: By name, a layer or a function of a tensor. None stands for no edge.
        nodes: How many nodes follow the input.
    """
    _check(trial, name, x=x, nodes=nodes)
    edges = {(a, b): _chosen(trial, f"{name}_{a}_{b}", operations) for a, b in combinations(range(nodes + 1), 2)}
    live = {edge: operation for edge, operation in edges.items() if operation is not None}
    needed = {nodes}
    for start, end in sorted(live, reverse=True):
        if end in needed:
            needed.add(start)
    values = {0: x}
    for node in sorted(needed - {0}):
        if terms := [_applied(each, values[a]) for (a, b), each in live.items() if b == node and a in values]:
            values[node] = _joined(terms)
    return values.get(nodes, x)


def _check(trial: object, name: object, **others: object) -> None:
    """`others` are the tensor `x`, and whole numbers."""
    require_type("trial", trial, BaseTrial, "the trial that `build` was given")
    require_type("name", name, str, "text")
    for key, value in others.items():
        if key == "x":
            require_type(key, value, KerasTensor | list | tuple | dict, "a Keras tensor")
        else:
            require_type(key, value, Integral, "a whole number")


def _wiring(trial: BaseTrial, name: str) -> str:
    if isinstance(trial, ProxyTrial):
        trial.note_wiring(name)
    return name


def _chosen(trial: BaseTrial, name: str, operations: Mapping[str, Operation]) -> Operation:
    is_named = isinstance(operations, Mapping) and operations and all(isinstance(key, str) for key in operations)
    if not is_named or not all(each is None or callable(each) for each in operations.values()):
        raise UsageError(
            f"The operations of '{name}' must be a dict of names to layers, functions or None, such as "
            f"{{'dense': Dense(8), 'none': None}}, but are {operations!r}."
        )
    return operations[str(trial.suggest_categorical(_wiring(trial, name), list(operations)))]


def _applied(operation: Callable[[KerasTensor], KerasTensor], x: KerasTensor) -> KerasTensor:
    """Use a copy of a layer, so that two edges do not share its weights. It starts from any that the layer has."""
    original: Any = operation
    if not isinstance(original, keras.Layer):
        return operation(x)
    copy = _copied(original)
    y = copy(x)
    if original.weights:
        copy.set_weights(original.get_weights())
        for layer in layers_within(copy):
            getattr(layer, "finalize_state", lambda: None)()  # as a Normalization needs
    return y


def _copied(layer: Any) -> keras.Layer:
    if isinstance(layer, keras.Sequential):
        return keras.Sequential([*map(_copied, layer.layers)], trainable=layer.trainable)
    if type(layer) is layers.Lambda:
        return layers.Lambda(layer.function, arguments=layer.arguments)
    try:
        return type(layer).from_config(layer.get_config() | {"name": None})
    except (TypeError, ValueError, NotImplementedError):
        kind = type(layer).__name__
        raise UsageError(f"A {kind} cannot be copied for each use. Give a function: lambda x: {kind}(…)(x).") from None


def _joined(tensors: list[KerasTensor]) -> KerasTensor:
    """Add tensors up: pooled to the smallest size, and projected to the most channels."""
    if len({len(x.shape) for x in tensors}) > 1:
        tensors = [x if len(x.shape) == 2 else keras.ops.mean(x, list(range(1, len(x.shape) - 1))) for x in tensors]
    axes = zip(*(x.shape[1:-1] for x in tensors), strict=True)
    sizes, channels = [None if None in own else min(own) for own in axes], max(x.shape[-1] for x in tensors)
    tensors = [_shrunk(x, sizes) for x in tensors]
    tensors = [x if x.shape[-1] == channels else layers.Dense(channels, use_bias=False)(x) for x in tensors]
    return layers.Add()(tensors) if len(tensors) > 1 else tensors[0]


def _shrunk(x: KerasTensor, sizes: list[int | None]) -> KerasTensor:
    strides = [round(own / size) if size else 1 for own, size in zip(x.shape[1:-1], sizes, strict=True)]
    # A stride that was rounded up must still leave enough.
    strides = [
        step - bool(size and -(-own // step) < size)
        for step, own, size in zip(strides, x.shape[1:-1], sizes, strict=True)
    ]
    if any(step > 1 for step in strides):
        x = _POOLINGS[len(sizes)](strides, padding="same")(x)
    if any(size and own > size for own, size in zip(x.shape[1:-1], sizes, strict=True)):
        # The middle, which is what a convolution without padding keeps.
        starts = [(own - size) // 2 if size else 0 for own, size in zip(x.shape[1:-1], sizes, strict=True)]
        x = x[:, *(slice(start, size and start + size) for start, size in zip(starts, sizes, strict=True))]
    return x
