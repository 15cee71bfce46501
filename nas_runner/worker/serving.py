"""Run a predictor on rows of data, batch by batch."""

from collections.abc import Callable
from operator import getitem
from pathlib import Path

import keras
import numpy as np

from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.problems.rows import Rows
from nas_runner.jobs.protocol import PredictTask
from nas_runner.worker.arrays import as_array
from nas_runner.worker.assembly import as_targets, assemble
from nas_runner.worker.backends import backend
from nas_runner.worker.backends.base import Tensor
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.loading import load_members

# A model may widen each input value a thousandfold, so long samples come in smaller batches.
_BATCH, _SMALLEST_BATCH, _VALUES_A_BATCH = 256, 32, 50_000


def predict(task: PredictTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("validation")
    predictor, models = task.predictor, load_members(task.predictor)
    model = models[0] if predictor.is_exported or predictor.is_its_first_model else assemble(predictor, models)

    def outputs_for(batch: Nested[Tensor]) -> list[Array]:
        supervisor.show_progress()
        return leaves(as_targets(model.predict_on_batch(batch), model, predictor.data))

    x = keras.tree.map_structure(lambda part: np.load(part, mmap_mode="r") if isinstance(part, Path) else part, task.x)
    np.savez(task.output, *in_batches(outputs_for, x, np.load(task.rows) if task.rows else None, task.problem))


def in_batches(
    outputs_for: Callable[[Nested[Tensor]], list[Tensor]], x: Nested[Array], rows: Array | None, problem: Rows
) -> list[Array]:
    rows = np.arange(len(leaves(x)[0])) if rows is None else rows
    values = (problem.window or 1) * sum(array[:1].size for array in leaves(x))
    batches, size = [], min(_BATCH, max(_SMALLEST_BATCH, _VALUES_A_BATCH // values))
    for start in range(0, len(rows), size):
        batch = problem.inputs(x, rows[start : start + size], getitem)
        batches.append(outputs_for(keras.tree.map_structure(backend().tensor, batch)))
    return [np.concatenate([*map(as_array, own)]) for own in zip(*batches, strict=True)]
