"""Open an ONNX or a LiteRT file in its own runtime, with no TensorFlow."""

from pathlib import Path

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.utils.model_notes import CARD, read_note

_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "object"}  # the others are named as in NumPy


class Onnx:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self._inputs, self._outputs = self._session.get_inputs(), [own.name for own in self._session.get_outputs()]
        self.card: str | None = self._session.get_modelmeta().custom_metadata_map.get(CARD)

    def __call__(self, x: dict[str, Array]) -> dict[str, Array]:
        given = {}
        for own in self._inputs:
            kind = own.type.removeprefix("tensor(").removesuffix(")")
            given[own.name] = _as_input(x[own.name], len(own.shape), _ONNX_TYPES.get(kind, kind))
        return dict(zip(self._outputs, self._session.run(self._outputs, given), strict=True))


class LiteRt:
    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._runner = Interpreter(str(path)).get_signature_runner()
        self._inputs = self._runner.get_input_details()
        self.card = read_note(path, CARD)  # in an archive behind the model, where LiteRT's own tools keep files too

    def __call__(self, x: dict[str, Array]) -> dict[str, Array]:
        """Run the rows one at a time, since a model with a loop allows no more."""
        given = {name: _as_input(x[name], len(own["shape"]), own["dtype"]) for name, own in self._inputs.items()}
        count = len(next(iter(given.values())))
        rows = [self._runner(**{name: own[row : row + 1] for name, own in given.items()}) for row in range(count)]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _as_input(rows: Array, axes: int, dtype: str) -> Array:
    """Keras would add the axis of a single value by itself."""
    return np.ascontiguousarray(rows[..., None] if rows.ndim < axes else rows, dtype)
