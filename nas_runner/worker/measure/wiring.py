"""Sum a model up by the function that it computes, so that two wirings of one architecture are told as one."""

from collections import Counter

import keras

from nas_runner.compat.keras_graph import Graph, Step, graph_of
from nas_runner.compat.keras_hooks import layers_within
from nas_runner.worker.fit.fingerprints import CannotCompare, array_digest, content_of, digest, settings_of
from nas_runner.worker.fit.front_plan import is_frozen


def function_digest(model: keras.Model) -> str | None:
    """Names, dead branches, identities and the order of sums do not count. None if the model cannot be read."""
    graph = graph_of(model)
    if graph is None:
        return None
    try:
        settings = {step: digest(_settings(step)) for step in graph.steps}
    except CannotCompare:
        return None
    outputs, by_step = _hashes(graph, settings)
    # Two layers that look alike still have their own weights, so it matters which of them leads where.
    weighted = [step for step in graph.steps if getattr(step.operation, "weights", None)]
    looks, calls = Counter(by_step[step] for step in weighted), Counter(id(step.operation) for step in weighted)
    ambiguous = {id(step.operation) for step in weighted if looks[by_step[step]] > 1 or calls[id(step.operation)] > 1}
    marked = [
        _hashes(graph, {step: own + "*" * (id(step.operation) == layer) for step, own in settings.items()})[0]
        for layer in ambiguous
    ]
    return digest((outputs, sorted(marked)))


def _settings(step: Step) -> object:
    operation = step.operation
    parts = layers_within(operation) if isinstance(operation, keras.Layer) else [operation] if operation else []
    starts = [
        own.get_config() | {"": type(own).__name__}
        for part in parts
        for own in vars(part).values()
        if isinstance(own, keras.Initializer)
    ]
    frozen = [array_digest(weight.numpy()) for part in parts if is_frozen(part) for weight in part.weights]
    return [*map(settings_of, parts)], content_of(starts), frozen, content_of(step.constants)


def _hashes(graph: Graph, settings: dict[Step, str]) -> tuple[str, dict[Step, str]]:
    """Hash the outputs and each step by all that leads to them. A tensor is held as the terms of its sum."""
    terms, by_step = {number: [f"input {place}"] for place, number in enumerate(graph.inputs)}, {}
    for step in graph.steps:
        given = [terms[number] for number in step.inputs]
        by_step[step] = digest((settings[step], given))
        if step.operation is None or type(step.operation) is keras.layers.Identity:
            terms.update(zip(step.outputs, given, strict=True))
        elif type(step.operation) is keras.layers.Add:
            terms[step.outputs[0]] = sorted(term for own in given for term in own)
        else:
            terms.update({number: [f"{by_step[step]} {place}"] for place, number in enumerate(step.outputs)})
    return digest([terms[number] for number in graph.outputs]), by_step
