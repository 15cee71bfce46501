"""Run a model on rows of data, batch by batch."""

from collections.abc import Callable, Iterable
from operator import getitem

import numpy as np

from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.problems.rows import Rows

Call = Callable[[Nested[Array]], list[Array]]  # from a batch to each output, in the order of the targets
# A model may widen each input value a thousandfold, so long samples come in smaller batches.
_BATCH, _SMALLEST_BATCH, _VALUES_A_BATCH = 1024, 8, 50_000
_VALUES_A_TEXT = 1500  # once it is split into characters and pieces
_VALUES_A_STEP = 4  # at the least, since a convolution widens a step of one channel as much as a step of several


def batches_of(x: Nested[Array], rows: Array | None, problem: Rows) -> list[Array]:
    """Share these rows, or all, out into batches."""
    rows = np.arange(len(leaves(x)[0])) if rows is None else rows
    values = (problem.window or 1) * sum(array[:1].size for array in leaves(x))
    if any(column.kind == "text" for column in problem.layout.columns):
        values = max(values, _VALUES_A_TEXT)
    steps = sum(array.shape[1] for array in leaves(x) if array.ndim == 3)
    values = max(values, _VALUES_A_STEP * steps)
    size = min(_BATCH, max(_SMALLEST_BATCH, _VALUES_A_BATCH // values))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def in_batches(call: Call, problem: Rows, x: Nested[Array], batches: Iterable[Array]) -> list[Array]:
    outputs = [call(problem.inputs(x, rows, getitem)) for rows in batches]
    return [np.concatenate(own) for own in zip(*outputs, strict=True)]
