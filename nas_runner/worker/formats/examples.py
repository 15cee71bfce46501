"""Find rows on which to compare an exported model with the study's own."""

from dataclasses import dataclass

import keras
import numpy as np

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested, map_pairs
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import ExportTask

_ROWS, _ROWS_TO_SCORE, _ROWS_TO_CALIBRATE = 16, 1000, 300
_MOST_VALUES = 20 * 10**6


@dataclass(frozen=True)
class Examples:
    given: Nested[Array]  # as the exported model takes them
    encoded: Nested[Array]  # as the study's models do
    y: Nested[Array] | None = None  # if they are to be scored


def examples_for(task: ExportTask, network: keras.Model) -> Examples:
    """`network` takes encoded inputs. A table's rows are made up, so that each has gaps and other spellings."""
    data = task.predictor.data
    recipe = data.recipe if data else None
    if task.quantize:
        x, y = _stored_rows(task, network, task.unseen or "validation", _ROWS_TO_SCORE) or _cannot_quantize()
        return Examples(x, x, y if task.unseen else None)
    if recipe and recipe.features:
        given, encoded = recipe.examples(_ROWS)
        return Examples(encoded if task.predictor.takes_encoded else given, encoded)
    stored = _stored_rows(task, network, "validation", _ROWS)
    x = stored[0] if stored else keras.tree.map_structure(random_rows, network.input)
    if recipe and recipe.scaling:
        given = (np.asarray(x) * recipe.scaling.scale + recipe.scaling.mean).astype(np.float32)
        return Examples(given, recipe.encode(given))
    return Examples(x, x)


def calibration_rows(task: ExportTask, network: keras.Model) -> Nested[Array]:
    return (_stored_rows(task, network, "train", _ROWS_TO_CALIBRATE) or _cannot_quantize())[0]


def random_rows(tensor: keras.KerasTensor) -> Array:
    """Values from 0 to 1, which an embedding takes too."""
    shape = [2, *(size or 64 for size in tensor.shape[1:])]
    if tensor.dtype == "string":
        return np.full(shape, "", object)
    return np.random.default_rng(0).random(shape).astype(tensor.dtype)


def _stored_rows(
    task: ExportTask, network: keras.Model, split: str, most: int
) -> tuple[Nested[Array], Nested[Array]] | None:
    manifest = Manifest.read(task.data) if task.data else None
    if task.data is None or manifest is None or not isinstance(manifest.splits.get(split), Split):
        return None
    values = sum(np.prod([size or 1 for size in own.shape[1:]]) for own in network.inputs)
    x, y = manifest.sample(task.data, max(1, min(most, _MOST_VALUES // values)), split, as_stored=True)

    def as_input(rows: Array, tensor: keras.KerasTensor) -> Array:
        shaped = rows.reshape(len(rows), 1) if rows.ndim == 1 and len(tensor.shape) == 2 else rows
        return shaped.astype(object if tensor.dtype == "string" else tensor.dtype)

    return map_pairs(as_input, x, network.input), y


def _cannot_quantize() -> tuple[Array, Array]:
    raise UsageError(
        "--quantize needs the study's training and validation rows as arrays, which a pipeline or a script does not "
        "leave. Leave it out, or resume the study if its copy of the data was cleared."
    )
