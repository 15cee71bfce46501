"""Read what the stages of a `tf.data` pipeline are and do."""

import functools
import hashlib
import inspect
import re
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from nas_runner.compat.tf_pipelines import (
    generator_in,
    kind_of,
    kinds_in,
    pipeline_stages,
    stage_functions,
    stage_settings,
)

_RANDOM_OP = re.compile(
    r"^(Random(?!Dataset)|Stateful|Multinomial|TruncatedNormal|ParameterizedTrunc|Rng|SampleDistorted)"
)
_MOST_BYTES_HASHED = 2**24


def nodes_of_stage(stage: tf.data.Dataset) -> list[tf.compat.v1.NodeDef]:
    """List the nodes of a stage's function, and of the functions and pipelines inside it."""
    graphs = [graph.as_graph_def() for _, graph in stage_functions(stage)]
    return [
        node
        for graph in graphs
        for nodes in (graph.node, *(f.node_def for f in graph.library.function))
        for node in nodes
    ]


def random_stages(dataset: tf.data.Dataset) -> list[str]:
    """List the kinds of the stages whose functions draw random numbers. Python code is out of sight."""
    drawing = (
        stage for stage in pipeline_stages(dataset) if any(_RANDOM_OP.match(node.op) for node in nodes_of_stage(stage))
    )
    return [kind_of(stage).removeprefix("parallel") for stage in drawing]


def is_batched(dataset: tf.data.Dataset) -> bool:
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    if any(shape.rank == 0 for shape in shapes):
        return False
    if kind := next((kind for kind in kinds_in(dataset) if "batch" in kind or kind == "groupbywindow"), None):
        return kind != "unbatch"
    return all(shape.rank and shape[0] is None for shape in shapes)


def is_infinite(dataset: tf.data.Dataset) -> bool:
    """Say whether a pipeline repeats for ever. TensorFlow's own count gives up at a filter or a generator."""
    if dataset.cardinality() != tf.data.UNKNOWN_CARDINALITY:
        return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)
    for stage in pipeline_stages(dataset):
        if kind_of(stage) in ("take", "takewhile", "zip"):
            return False
        if kind_of(stage) == "repeat" and stage_settings(stage)["count"] < 0:
            return True
    return False


def digest_of(dataset: tf.data.Dataset) -> str:
    """Hash the stages and the values that they were given, seeds apart. Module-level names are not followed."""
    digest = hashlib.sha256(repr(dataset.element_spec).encode())
    for part in _parts(dataset, set()):
        digest.update(part)
    return digest.hexdigest()[:16]


def _parts(value: object, seen: set[int]) -> Iterator[bytes]:
    if value is None or isinstance(value, bool | int | float | str | bytes | range) or hasattr(value, "__fspath__"):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray | np.generic | tf.Tensor):
        yield from _array_parts(value)
    elif id(value) not in seen:
        seen.add(id(value))
        for inner in _contents(value):
            yield from _parts(inner, seen)


def _array_parts(value: tf.Tensor) -> Iterator[bytes]:
    if tf.is_tensor(value) and (tf.is_symbolic_tensor(value) or not value.dtype.is_numpy_compatible):
        return
    array = np.asarray(value)
    sample = array.flat[:: max(1, array.nbytes // _MOST_BYTES_HASHED)]
    yield repr(array.shape).encode() + (repr(sample.tolist()).encode() if array.dtype == object else sample.tobytes())


def _contents(value: object) -> list[object]:
    if isinstance(value, tf.data.Dataset):
        parts: list[object] = []
        for stage in pipeline_stages(value):
            settings = [setting for name, setting in stage_settings(stage).items() if "seed" not in name]
            parts += [kind_of(stage), *settings, *(function for function, _ in stage_functions(stage))]
        return parts
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        code = value.__code__
        enclosed = inspect.getclosurevars(value).nonlocals
        return [code.co_qualname, code.co_code, code.co_names, code.co_consts, value.__defaults__, *enclosed.values()]
    if generator := generator_in(value):
        return [generator]
    if hasattr(value, "suggest_float"):
        return [value.params]  # type: ignore[attr-defined]
    is_users = not type(value).__module__.startswith(("tensorflow", "keras", "nas_runner.", "builtins"))
    return [*getattr(value, "__dict__", {}).values()] if is_users else []
