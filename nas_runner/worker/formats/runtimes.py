"""Open an exported model as its users would, with nothing of its study."""

import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.protocol import CheckTask, Ran
from nas_runner.utils.model_notes import code_file_of
from nas_runner.worker.backends import backend

Run = Callable[[Any], object]  # from a batch of inputs to the outputs
_TIMED_SECONDS, _FEWEST_TIMED = 0.05, 3


def load_keras(path: Path, code: Path | None, *, compile: bool = False) -> keras.Model:
    """Load in Keras's safe mode. `code` is the file that `export` wrote beside the model, which is run."""
    custom = runpy.run_path(str(code))["CUSTOM_OBJECTS"] if code else None
    return keras.saving.load_model(path, custom, compile=compile)


def load_whole(path: Path) -> keras.Model:
    """Load a model that has just been exported, and whose code is therefore the user's own."""
    code = code_file_of(path)
    return load_keras(path, code if code.exists() else None, compile=True)


def check(task: CheckTask) -> Ran:
    """Run the rows one at a time, since a runtime may allow no more, and time that."""
    run, count = _OPENERS[task.model.suffix](task.model), len(keras.tree.flatten(task.x)[0])
    rows = [keras.tree.map_structure(lambda part, at=at: part[at : at + 1], task.x) for at in range(count)]
    outputs = [[*map(np.array, keras.tree.flatten(run(row)))] for row in rows]
    times: list[float] = []
    while len(times) < _FEWEST_TIMED or sum(times) < _TIMED_SECONDS:
        began = time.perf_counter()
        run(rows[0])
        times.append(time.perf_counter() - began)
    return Ran([np.concatenate(own) for own in zip(*outputs, strict=True)], 1000 * statistics.median(times))


def as_tensors(x: Nested[Array]) -> Any:
    return keras.tree.map_structure(backend().tensor, x)


def _keras(path: Path) -> Run:
    model = load_whole(path)
    return lambda x: model.predict_on_batch(as_tensors(x))


def _saved_model(path: Path) -> Run:
    from nas_runner.worker.backends.tensorflow.deployed import load_saved_model

    loaded = load_saved_model(path)
    return lambda x: loaded.serve(as_tensors(x))


def _onnx(path: Path) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda x: dict(zip(names, session.run(names, x), strict=True))


def _litert(path: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    return lambda x: runner(**x)


_OPENERS: dict[str, Callable[[Path], Run]] = {
    ".keras": _keras,
    ".savedmodel": _saved_model,
    ".onnx": _onnx,
    ".tflite": _litert,
}
