"""Look inside a `tf.data` pipeline, which has no public list of its stages."""

import re
from collections.abc import Callable, Iterator

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from nas_runner.compat.patch import Patch


def _probe() -> bool:
    source = tf.data.Dataset.range(1)
    shuffled = source.shuffle(7)
    mapped = shuffled.map(tf.function(lambda row: row, autograph=False).get_concrete_function(source.element_spec))
    kinds = [kind_of(stage) for stage in _stages(mapped)]
    return (
        kinds == ["map", "shuffle", "range"]
        and stage_settings(shuffled)["buffer_size"] == 7
        and bool(stage_functions(mapped))
    )


STAGES = Patch("pipeline-stages", _probe, "Pipelines are not cached for a study, and get no advice.")
QUICK_FILTER = Patch(
    "quick-filter", lambda: "filter" not in vars(tf.data.Dataset.range(1)), "Cached rows are filtered one by one."
)


def pipeline_stages(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """List a pipeline's stages, last first."""
    return list(_stages(dataset)) if STAGES.is_on() else []


def kinds_in(dataset: tf.data.Dataset) -> list[str]:
    """List the kinds of a pipeline's stages, last first."""
    if STAGES.is_on():
        return [kind_of(stage) for stage in _stages(dataset)]
    # The public way copies every array in the pipeline.
    handle = tf.data.experimental.to_variant(dataset)
    graph = GraphDef.FromString(tf.raw_ops.DatasetToGraphV2(input_dataset=handle, external_state_policy=1).numpy())
    return [_kind(node.op) for node in reversed(graph.node) if "Dataset" in node.op]


def kind_of(stage: tf.data.Dataset) -> str:
    """Name a stage's kind, such as 'map', 'parallelmap' or 'tensorslice'."""
    return _kind(type(stage).__name__)


def stage_settings(stage: tf.data.Dataset) -> dict[str, tf.Tensor]:
    """Give the values that a stage was made with, such as its `buffer_size`. Most are tensors."""
    plain = (bool, int, float, str, list, tf.Tensor)
    return {name[1:]: value for name, value in vars(stage).items() if isinstance(value, plain) and "attr" not in name}


def stage_functions(stage: tf.data.Dataset) -> list[tuple[Callable[..., object], tf.Graph]]:
    """List each function of a stage, as it was given and as a graph."""
    from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper

    wrappers = (value for value in vars(stage).values() if isinstance(value, StructuredFunctionWrapper))
    return [(wrapper._func, wrapper.function.graph) for wrapper in wrappers]


def generator_in(value: object) -> object:
    """Give the user's generator function, if this is what `Dataset.from_generator` keeps it in."""
    return vars(value)["_generator"] if type(value).__name__ == "_GeneratorState" else None


def replace_filter(dataset: tf.data.Dataset, quick_filter: Callable[..., tf.data.Dataset]) -> None:
    """Give this one dataset another `filter` method."""
    if QUICK_FILTER.is_on():
        dataset.filter = quick_filter


def _stages(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    yield dataset
    for source in dataset._inputs():
        yield from _stages(source)


def _kind(name: str) -> str:
    return re.sub(r"^_|dataset(v\d)?$", "", name.lower())
