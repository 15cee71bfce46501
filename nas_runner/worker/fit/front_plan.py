"""Find a model's frozen front: the steps that give the same for a sample whenever they are run."""

import math
from dataclasses import dataclass

import keras

from nas_runner.compat.keras_graph import Graph, Step, calling
from nas_runner.compat.keras_hooks import layers_within
from nas_runner.worker.backends import backend
from nas_runner.worker.backends.base import HasEffects, Tensor
from nas_runner.worker.fit.fingerprints import (
    WRAPPERS,
    CannotCompare,
    array_digest,
    content_of,
    digest,
    is_stock,
    settings_of,
)
from nas_runner.worker.measure.model_stats import rough_work

_UNKNOWN_SIZE = 16  # stands for an axis that the model leaves open
_LEAST_WORK_A_VALUE = 20  # a tensor that is cheaper than this is computed again, and not stored
_LEAST_SHARE = 0.25  # of the model's work
_LEAST_WORK_SAVED = 1e8  # multiplications in one epoch: below that, tracing the front costs more than it saves
_SMALL_BYTES = 200e6
_STORED_TYPES = ("float32", "float16", "int32", "int64", "uint8", "bool")


class Declined(Exception):
    """The front is run in every step after all. The message says why."""


@dataclass(frozen=True)
class FrontPlan:
    graph: Graph
    front: list[Step]
    rest: list[Step]
    stored: list[int]  # the tensors that the front hands to the rest
    descriptions: list[object]  # of what each of the front's steps computes

    @property
    def rest_needs_inputs(self) -> bool:
        return bool(_used_by(self.rest, self.graph) & set(self.graph.inputs))

    @property
    def rest_work(self) -> float:
        return sum(_work(step, self.graph) for step in self.rest)

    def backbone(self) -> str:
        """Hash the front as far as its first kernel, which fronts of any depth from one backbone have in common."""
        for place, step in enumerate(self.front):
            if kernels := [own for own in getattr(step.operation, "weights", []) if len(own.shape) > 1]:
                return digest((self.descriptions[: place + 1], array_digest(kernels[0].numpy())))
        return self.key()

    def key(self) -> str:
        """Hash the front's wiring, its layers' settings and its weights as they are now."""
        graph = self.graph
        tensors = [*graph.inputs, *(number for step in self.front for number in step.outputs)]
        places = {number: place for place, number in enumerate(tensors)}
        wiring = [[places[number] for number in step.inputs] for step in self.front]
        weights = [array_digest(w.numpy()) for step in self.front for w in getattr(step.operation, "weights", [])]
        inputs = [(graph.tensors[number].shape, graph.tensors[number].dtype) for number in graph.inputs]
        return digest((inputs, wiring, self.descriptions, weights, [places[number] for number in self.stored]))


def plan_front(graph: Graph, rows: int) -> FrontPlan:
    fixed, reason = fixed_steps(graph, is_inference=False)
    front = _worth_storing(graph, list(fixed), leave_pooling=True)
    if rows * 4 * sum(_size(graph, number) for number in _handed_over(graph, front)) > _SMALL_BYTES:
        front = _worth_storing(graph, list(fixed), leave_pooling=False)
    work, whole = (sum(_work(step, graph) for step in steps) for steps in (front, graph.steps))
    if work < _LEAST_SHARE * whole or work * rows < _LEAST_WORK_SAVED:
        raise Declined(reason or "it is too cheap to matter")
    rest = [step for step in graph.steps if step not in set(front)]
    return FrontPlan(graph, front, rest, _handed_over(graph, front), [fixed[step] for step in front])


def fixed_steps(graph: Graph, *, is_inference: bool) -> tuple[dict[Step, object], str | None]:
    """Describe each fixed step, and say what keeps the first frozen layer that is not fixed from being so."""
    fixed: dict[Step, object] = {}
    why_not: dict[int, str] = {}  # by tensor
    reason = None
    for step in graph.steps:
        if "training" in step.context:
            is_inference = step.context["training"] is False
        try:
            if inherited := next((why_not[number] for number in step.inputs if number in why_not), None):
                raise Declined(inherited)
            fixed[step] = _describe(step, graph, is_inference=is_inference)
        except Declined as declined:
            why_not |= dict.fromkeys(step.outputs, str(declined))
            if is_frozen(step.operation):
                reason = reason or str(declined)
    return fixed, reason


def is_frozen(operation: keras.Operation | None) -> bool:
    return isinstance(operation, keras.Layer) and not operation.trainable and bool(operation.weights)


def _describe(step: Step, graph: Graph, *, is_inference: bool) -> object:
    """Say what a step computes, apart from its weights, or decline if that may change during training."""
    operation = step.operation
    if operation is None:
        return [(graph.tensors[number].dtype, len(graph.tensors[number].shape)) for number in step.outputs]
    layers = layers_within(operation) if isinstance(operation, keras.Layer) else []
    name = f"the layer {operation.name}"
    for layer in layers:
        if layer.trainable_weights or getattr(layer, "stateful", False) or layer.activity_regularizer:
            raise Declined(f"{name} comes first, and training changes it")
        if not is_inference and isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            raise Declined(f"{name} comes first, and training changes it")
        if not is_inference and _is_random(layer):
            raise Declined(f"{name} comes first, and is random")
    try:
        if all(map(_has_only_stock_code, layers or [operation])):
            return [settings_of(part) for part in layers or [operation]], content_of(step.constants)
        return _traced(step, graph, is_inference=is_inference)
    except (CannotCompare, TypeError, ValueError):
        raise Declined(f"{name} comes first, and what it computes cannot be told") from None


def _is_random(layer: keras.Layer) -> bool:
    rates = [getattr(layer, name) for name in ("dropout", "recurrent_dropout") if hasattr(layer, name)]
    has_generator = any(isinstance(value, keras.random.SeedGenerator) for value in vars(layer).values())
    return has_generator and (not rates or any(rates))  # a recurrent layer has one even with no dropout


def _has_only_stock_code(operation: keras.Operation) -> bool:
    functions = [value for name, value in vars(operation).items() if "activation" in name and callable(value)]
    has_code = isinstance(operation, (keras.layers.Lambda, keras.Model, *WRAPPERS)) or hasattr(
        operation, "get_vocabulary"
    )
    return not has_code and all(map(is_stock, (operation, *functions)))


def _traced(step: Step, graph: Graph, *, is_inference: bool) -> str:
    """Describe code of the user's by its graph, which shows all that it reads: its closure and its globals too."""
    specs = [graph.tensors[number] for number in step.inputs]
    digests, name = set(), f"the layer {step.operation and step.operation.name}"
    for training in {False, not is_inference}:

        def call(*inputs: Tensor, training: bool = training) -> object:
            with calling(keras.layers.Identity(name="caller"), training=training) as context:
                outputs = step.call(list(inputs))
                if getattr(step.operation, "losses", None) or context.get_value("training") != training:
                    raise CannotCompare
            return outputs

        try:
            digests.add(backend().fingerprint(call, step.operation, specs))
        except HasEffects:
            raise Declined(f"{name} comes first, and is random or keeps a state") from None
    if len(digests) > 1:
        raise Declined(f"{name} comes first, and acts otherwise in training")
    return digests.pop()


def _worth_storing(graph: Graph, front: list[Step], *, leave_pooling: bool) -> list[Step]:
    """Give steps at the front's end back to the rest, until all that it hands over can be stored and is worth it.

    Trials that differ only in how they pool share an entry if the pooling is left to them.
    """
    while True:
        makers = {number: step for step in front for number in step.outputs}
        given_back = set()
        for number in _handed_over(graph, front):
            kind = type(makers[number].operation).__name__
            work = sum(_work(step, graph) for step in _leading_to(number, front))
            is_cheap = work < _LEAST_WORK_A_VALUE * _size(graph, number)
            is_pooling = leave_pooling and (kind.startswith("Global") or kind == "Flatten")
            tensor = graph.tensors[number]
            can_store = tensor.dtype in _STORED_TYPES and tensor.shape[:1] == (None,) and not graph.has_mask(number)
            if is_cheap or is_pooling or not can_store:
                given_back |= _following(makers[number], front)
        if not given_back:
            return front
        front = [step for step in front if step not in given_back]


def _handed_over(graph: Graph, front: list[Step]) -> list[int]:
    inside = set(front)
    used = _used_by([step for step in graph.steps if step not in inside], graph)
    return [number for step in front for number in step.outputs if number in used]


def _used_by(steps: list[Step], graph: Graph) -> set[int]:
    return {*graph.outputs, *(number for step in steps for number in step.inputs)}


def _leading_to(tensor: int, steps: list[Step]) -> list[Step]:
    needed, found = {tensor}, []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed.update(step.inputs)
            found.append(step)
    return found


def _following(first: Step, steps: list[Step]) -> set[Step]:
    made, found = set(first.outputs), {first}
    for step in steps:
        if made.intersection(step.inputs):
            made.update(step.outputs)
            found.add(step)
    return found


def _size(graph: Graph, tensor: int) -> int:
    return math.prod(size or _UNKNOWN_SIZE for size in graph.tensors[tensor].shape[1:])


def _work(step: Step, graph: Graph) -> int:
    inputs, outputs = ([graph.tensors[number] for number in own] for own in (step.inputs, step.outputs))
    return rough_work(step.operation, inputs, outputs, _UNKNOWN_SIZE)
