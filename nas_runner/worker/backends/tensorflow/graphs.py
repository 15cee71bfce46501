"""Read a traced graph: its operations, and what it computes."""

import re

import tensorflow as tf

from nas_runner.worker.fit.fingerprints import CannotCompare, array_digest, digest


def nodes_in(function: tf.types.experimental.ConcreteFunction) -> list[tf.compat.v1.NodeDef]:
    """List a graph's operations, those in its loops and branches too."""
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def stateful_operations(function: tf.types.experimental.ConcreteFunction) -> set[str]:
    """Name the kinds of operation in a graph that draw, write or leave TensorFlow."""
    return {kind for kind in {node.op for node in nodes_in(function)} if _STATEFUL.search(kind)}


_STATEFUL = re.compile(
    r"^(Random|TruncatedNormal|ParameterizedTruncatedNormal|Multinomial|Stateful(?!PartitionedCall)|Rng|Timestamp"
    r"|Assign|ResourceScatter|ResourceStridedSliceAssign|ResourceApply|LookupTable|Read(?!VariableOp))|PyFunc|Sampler$"
)


def graph_digest(function: tf.types.experimental.ConcreteFunction) -> str:
    """Hash what a graph computes and the values that it captures, whatever its operations are named."""
    graph = function.graph.as_graph_def()
    if graph.library.function:
        raise CannotCompare
    places = {node.name: place for place, node in enumerate(graph.node)}
    nodes = [
        (
            node.op,
            [(places[name.lstrip("^").partition(":")[0]], name.partition(":")[2]) for name in node.input],
            [(name, value.SerializeToString()) for name, value in sorted(node.attr.items()) if name[0] != "_"],
        )
        for node in graph.node
    ]
    captured = [tensor for tensor in function.captured_inputs if tensor.dtype != tf.resource]
    return digest((nodes, [array_digest(value.numpy()) for value in (*captured, *function.variables)]))
