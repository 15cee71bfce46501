"""The formats that `export` writes. Each has a writer in `worker/formats/`."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from nas_runner.errors import UsageError
from nas_runner.options.backends import TENSORFLOW, is_installed


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    runtime: str | None = None  # in which the file is checked; None if it is no trained model
    holds_text: bool = True  # and can shrink an image smoothly
    modules: tuple[str, ...] = ()  # which the extra of the format's name installs. The last runs it
    needs_tensorflow: bool = False


KERAS = Format("keras", ".keras", "Keras")
ONNX = Format(
    "onnx", ".onnx", "onnxruntime", holds_text=False, modules=("tf2onnx", "onnxruntime"), needs_tensorflow=True
)
LITERT = Format("litert", ".tflite", "LiteRT", holds_text=False, modules=("ai_edge_litert",), needs_tensorflow=True)
SAVED_MODEL = Format("saved-model", ".savedmodel", "TensorFlow", needs_tensorflow=True)
CODE = Format("code", ".py")
PICTURE = Format("picture", ".svg")
FORMATS = (KERAS, ONNX, LITERT, SAVED_MODEL, CODE, PICTURE)


def format_for(output: Path, name: str | None, *, quantize: bool) -> Format:
    """Choose the format, and refuse at once what could not be written."""
    by_suffix = next((own for own in FORMATS if own.suffix == output.suffix), None)
    chosen = next((own for own in FORMATS if own.name == name), by_suffix)
    if chosen is None:
        suffixes = ", ".join(own.suffix for own in FORMATS)
        raise UsageError(f"The model's file name must end in one of {suffixes}, but is {output}. Or give --format.")
    if by_suffix not in (chosen, None) or (chosen is KERAS and by_suffix is None):
        raise UsageError(f"--format {chosen.name} writes a file that ends in {chosen.suffix}, which {output} does not.")
    is_replaceable = chosen is SAVED_MODEL and output.is_dir() and _is_empty_or_a_saved_model(output)
    if output.exists() and (output.is_dir() or chosen is SAVED_MODEL) and not is_replaceable:
        raise UsageError(f"{output} is there already, and what it holds would be lost. Choose another name.")
    if quantize and chosen is not LITERT:
        raise UsageError("--quantize goes with a file that ends in .tflite. Name one, or leave it out.")
    if chosen.needs_tensorflow and not is_installed(TENSORFLOW):
        raise UsageError(
            f"Writing {chosen.suffix} needs TensorFlow, whatever the model was trained on: pip install tensorflow. "
            "Or export a .keras file."
        )
    if absent := [module for module in chosen.modules if importlib.util.find_spec(module) is None]:
        raise UsageError(
            f"Writing {chosen.suffix} needs {' and '.join(absent)}: pip install 'nas-runner[{chosen.name}]'"
        )
    return chosen


def require_runtime(kind: Format) -> None:
    if importlib.util.find_spec(module := kind.modules[-1]) is None:
        raise UsageError(f"Running {kind.suffix} needs {kind.runtime}: pip install {module.replace('_', '-')}")


def _is_empty_or_a_saved_model(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    return not names or {"saved_model.pb"} <= names <= {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
