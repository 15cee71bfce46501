"""Run a predictor on rows of data: in a job, or in a Python caller's process."""

from pathlib import Path

import keras
import numpy as np

from nas_runner.data.batches import Call, batches_of, in_batches
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.jobs.protocol import Predictor, PredictTask
from nas_runner.utils.collector import no_collections
from nas_runner.utils.model_notes import trusted_code_of
from nas_runner.worker import runtime
from nas_runner.worker.arrays import as_array, as_tensors, in_float_type
from nas_runner.worker.assembly import as_targets, assemble, in_order
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit.fingerprints import is_stock
from nas_runner.worker.loading import load_member, load_members

_BATCHES_WORTH_COMPILING = 3


def predict(task: PredictTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("validation")
    runtime.keep_freed_memory()
    predictor, models = task.predictor, load_members(task.predictor, supervisor)
    model = models[0] if predictor.is_exported or predictor.is_its_first_model else assemble(predictor, models)
    x = keras.tree.map_structure(lambda part: np.load(part, mmap_mode="r") if isinstance(part, Path) else part, task.x)
    batches = batches_of(x, np.load(task.rows) if task.rows else None, task.problem)
    is_once = len(batches) < _BATCHES_WORTH_COMPILING and not backend().compiles_each_shape
    call = plain_call(model, predictor.data) if is_once else CompiledModel(model, predictor.data)
    np.savez(task.output, *in_batches(call, task.problem, x, supervisor.counting(batches, "batches")))


def exported_call(path: Path, data: Manifest | None, *, trust_code: bool) -> Call:
    return CompiledModel(load_member(path, Predictor([], code=trusted_code_of(path, trust_code))), data)


def saved_model_call(path: Path, data: Manifest | None) -> Call:
    from nas_runner.worker.backends.tensorflow.deployed import load_saved_model

    loaded = load_saved_model(path)
    return lambda x: [*map(as_array, leaves(as_targets(loaded.serve(as_tensors(x)), None, data)))]


def plain_call(model: keras.Model, data: Manifest | None) -> Call:
    """Run one operation after another, which is the quickest for a batch or two."""

    def call(x: Nested[Array]) -> list[Array]:
        if is_stock(model.predict_step):
            outputs = model(in_order(as_tensors(x), model), training=False)
        else:
            outputs = model.predict_on_batch(as_tensors(x))
        return [*map(as_array, leaves(as_targets(outputs, model, data)))]

    return call


class CompiledModel:
    """Gives what `plain_call` does. It is traced once for all sizes of a batch, where Keras would trace for each."""

    def __init__(self, model: keras.Model, data: Manifest | None) -> None:
        self._model, self._data = model, data
        self._calls: dict[object, Call] = {}

    def __call__(self, x: Nested[Array]) -> list[Array]:
        x, count = keras.tree.map_structure(in_float_type, x), len(leaves(x)[0])
        if backend().compiles_each_shape:  # so that a few sizes serve for all
            rows = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)
            x = keras.tree.map_structure(lambda part: part[rows], x)
        kind = tuple((part.shape[1:], part.dtype.kind in "OSU" or part.dtype) for part in leaves(x))
        if kind not in self._calls:
            self._calls[kind] = self._compiled(x) or plain_call(self._model, self._data)
        return [output[:count] for output in self._calls[kind](x)]

    def _compiled(self, example: Nested[Array]) -> Call | None:
        model = self._model
        if not is_stock(model.predict_step):
            return None

        def outputs_for(x: object) -> object:
            return leaves(as_targets(model(in_order(x, model), training=False), model, self._data))

        try:
            with no_collections():
                call = backend().serving_call(outputs_for, model, as_tensors(example))
        except Exception:  # as where a layer of the user's branches in Python on a tensor
            return None
        return lambda x: call.run(as_tensors(x))
