"""Write ONNX, LiteRT and SavedModel, through Keras's own `export`."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nas_runner.compat.keras_hooks import layers_within
from nas_runner.data.nested import Array, Nested
from nas_runner.data.readers.named_arrays import for_a_runtime
from nas_runner.errors import UsageError
from nas_runner.utils.model_notes import CARD, add_notes
from nas_runner.worker.exceptions import one_line

_ONNX_OPSET = 18
Inputs = dict[str, list[int | None]]  # each one's shape


def write(
    model: keras.Model, path: Path, card: str, calibration: Nested[Array] | None, *, quantize: bool
) -> Inputs | None:
    """Write the format that the suffix names, and give the shapes of a runtime's inputs."""
    if path.suffix == ".savedmodel":
        _write_saved_model(model, path)
        return None
    if path.suffix == ".onnx":
        return _write_onnx(_with_names(model), path, card)
    rows = None if calibration is None else for_a_runtime(calibration, "input")
    inputs = _write_litert(_with_names(model), path, rows, quantize=quantize)
    add_notes(path, {CARD: card})
    return inputs


def load_saved_model(path: Path) -> Any:
    return tf.saved_model.load(str(path))


def _with_names(model: keras.Model) -> keras.Model:
    """Give the same model with dicts of inputs and outputs, whose keys the runtimes then use."""
    inputs = {
        name: keras.Input(own.shape[1:], dtype=own.dtype, name=name)
        for name, own in for_a_runtime(model.input, "input").items()
    }
    x = inputs if isinstance(model.input, dict) else keras.tree.pack_sequence_as(model.input, [*inputs.values()])
    return keras.Model(inputs, for_a_runtime(model(x), "output"))


def _write_saved_model(model: keras.Model, path: Path) -> None:
    # Without their names, since a column's may hold what TensorFlow allows in none.
    signature = keras.tree.map_structure(lambda own: tf.TensorSpec(own.shape, own.dtype), model.input)
    model.export(path, "tf_saved_model", verbose=False, input_signature=[signature])


def _write_onnx(model: keras.Model, path: Path, card: str) -> Inputs:
    import onnx
    from tf2onnx.handler import tf_op

    @tf_op("Erfc")
    class Erfc:
        """GELU uses this, which tf2onnx does not know. It is 1 - Erf."""

        @classmethod
        def version_9(cls, graph: Any, node: Any, **_: object) -> None:
            one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
            erf = graph.make_node("Erf", node.input[:1])
            node.type = "Sub"
            graph.replace_inputs(node, [one.output[0], erf.output[0]])

    inputs = _export(model, path, "onnx", None, opset_version=_ONNX_OPSET)
    written = onnx.load(path)
    onnx.helper.set_model_props(written, {CARD: card})
    onnx.save(written, path)
    return inputs


def _write_litert(model: keras.Model, path: Path, calibration: dict[str, Array] | None, *, quantize: bool) -> Inputs:
    """Without rows for `calibration`, only the weights can be quantized."""
    # Keras would let TensorFlow's own operations in, which LiteRT cannot run.
    options: dict[str, object] = {"target_spec": {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}}
    if quantize:
        options["optimizations"] = [tf.lite.Optimize.DEFAULT]
    if calibration:
        rows = range(len(next(iter(calibration.values()))))
        samples = [{name: own[row : row + 1] for name, own in calibration.items()} for row in rows]
        options["representative_dataset"] = lambda: iter(samples)
    # A recurrent layer's loop needs all its shapes. If it fails even so, each of its steps is written out.
    loops = [layer for layer in layers_within(model) if isinstance(layer, keras.layers.RNN)]
    try:
        return _export(model, path, "litert", 1 if loops else None, **options)
    except UsageError:
        for layer in loops:
            layer.unroll = True
        return _export(model, path, "litert", None if loops else 1, **options)


def _export(model: keras.Model, path: Path, kind: str, rows: int | None, **options: object) -> Inputs:
    shapes = {name: [rows, *own.shape[1:]] for name, own in model.input.items()}
    signature = {name: tf.TensorSpec(shape, model.input[name].dtype, name) for name, shape in shapes.items()}
    try:
        model.export(str(path), kind, verbose=False, input_signature=[signature], **options)
    except Exception as error:
        raise UsageError(
            f"This model cannot be written as {path.suffix} ({one_line(error)}). Export a .keras file or a SavedModel."
        ) from None
    return shapes
