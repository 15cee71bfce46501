"""Weigh samples as `fit` does."""

import numpy as np

from nas_runner.data.nested import Array, map_leaves
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError


def weighted(split: Split[Array], class_weight: dict[int, float] | None) -> Split[Array]:
    """Express class weights as sample weights, and give every output its own, as `fit` does."""
    several_outputs = isinstance(split.y, dict | list)
    if class_weight is not None:
        if several_outputs:
            raise UsageError("class_weight needs a model with one output.")
        y = np.asarray(split.y)
        labels = y.argmax(axis=-1) if y.ndim > 1 and y.shape[-1] > 1 else np.round(y.reshape(len(y)))
        weights = np.ones(labels.shape, dtype=np.float32)
        for label, weight in class_weight.items():
            weights[labels == int(label)] = weight
        if split.weights is not None:
            weights *= np.reshape(np.asarray(split.weights), weights.shape)
        return split._replace(weights=weights)
    shared = split.weights
    if several_outputs and isinstance(shared, np.ndarray):
        return split._replace(weights=map_leaves(lambda _: shared, split.y))
    return split
