"""Read a saved model's archive without Keras: its configuration, and our own notes, which Keras ignores."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nas_runner.utils.stored import Document

CONFIG = "config.json"  # Keras's own
CARD = "nas_runner.json"  # what an exported model says of itself
PICTURE, BATCH_SIZE = "picture.svg", "batch_size.txt"
SPACE_DIGEST = "space_digest.txt"  # of the code that the model was trained with
# Of a model with code of the user's: its trial's parameters, and what it answered for a few rows as it was saved.
PARAMS, ANSWERS = "params.json", "answers.npz"
NO_CONFIG = "no_config.txt"  # why Keras could not describe the model, of which only the weights are saved


def code_file_of(model: Path) -> Path:
    """Name the file beside an exported model that holds the user's layers and functions, if it has any."""
    return model.with_name(f"{model.stem}_code.py")


def trusted_code_of(model: Path, is_trusted: bool) -> Path | None:
    code = code_file_of(model)
    return code if is_trusted and code.exists() else None


def add_notes(model: Path, notes: Mapping[str, str | bytes]) -> None:
    with zipfile.ZipFile(model, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in notes.items():
            archive.writestr(name, text)


def read_note(model: Path, name: str) -> str | None:
    """Give None if the model is gone or has no such note, as one that an earlier version saved."""
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.read(name).decode()
    except (OSError, KeyError, zipfile.BadZipFile):
        return None


def has_only_weights(model: Path) -> bool:
    return read_note(model, NO_CONFIG) is not None


def has_frozen_layers(model: Path) -> bool:
    return '"trainable": false' in (read_note(model, CONFIG) or "")


def may_answer_at_random(model: Path) -> bool:
    return predicts_with_own_code(model) or '"training": true' in (read_note(model, CONFIG) or "")


def predicts_with_own_code(model: Path) -> bool:
    return any(foreign_parts(read_config(model) | {"compile_config": None}))


def foreign_parts(config: Any) -> Iterator[Document]:
    """Find each class, function and lambda in a model's configuration that is not Keras's own."""
    if isinstance(config, dict) and "class_name" in config and "config" in config:
        is_plain_value = str(config["class_name"]).startswith("__") and config["class_name"] != "__lambda__"
        if not is_plain_value and not str(config.get("module")).startswith("keras"):
            yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from foreign_parts(part)


def name_in(part: Document) -> str:
    """Give the name by which Keras looks a class or a function up."""
    return str(
        part["config"] if part["class_name"] == "function" else part.get("registered_name") or part["class_name"]
    )


def read_config(model: Path) -> Document:
    return dict(json.loads(read_note(model, CONFIG) or "{}"))
